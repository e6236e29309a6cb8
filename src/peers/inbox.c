#include "peers/inbox.h"

#include "base/codec.h"
#include "base/error.h"

struct tow_letter {
    tow_notification notification;
    struct tow_chain node;
    char bytes[]; /* the data, a zero, the sender */
};

static size_t footprint(const char *sender, size_t size)
{
    return sizeof(struct tow_letter) + size + strlen(sender) + 2;
}

static void free_letters(struct tow_chain *letters)
{
    tow_chain_each (node, letters)
        free(TOW_CONTAINER(node, struct tow_letter, node));
}

void tow_inbox_init(struct tow_inbox *inbox)
{
    pthread_mutex_init(&inbox->lock, NULL);
    tow_chain_init(&inbox->letters);
    tow_receipts_init(&inbox->receipts);
}

void tow_inbox_destroy(struct tow_inbox *inbox)
{
    free_letters(&inbox->letters);
    tow_receipts_destroy(&inbox->receipts);
    pthread_mutex_destroy(&inbox->lock);
}

static tow_status add_letter(struct tow_chain *letters, const char *sender, struct tow_reader data)
{
    struct tow_letter *letter = malloc(footprint(sender, data.size));
    if (!letter)
        return tow_fail_memory();
    size_t size = data.size;
    char *name = letter->bytes + size + 1;
    tow_get(&data, letter->bytes, size);
    letter->bytes[size] = '\0';
    memcpy(name, sender, strlen(sender) + 1);
    letter->notification = (tow_notification){name, letter->bytes, size};
    tow_chain_append(letters, &letter->node);
    return TOW_OK;
}

static tow_status check_room(const struct tow_inbox *inbox, uint64_t bytes)
{
    if (inbox->bytes + bytes <= inbox->limit)
        return TOW_OK;
    return tow_fail(TOW_ERR_LIMIT, "untaken notifications would exceed %lu bytes (TOW_INBOX_SIZE)",
                    inbox->limit);
}

/* Makes a letter of each notification, and adds their footprints to `*bytes`. */
static tow_status open_batch(const struct tow_inbox *inbox, const char *sender,
                             struct tow_reader batch, struct tow_chain *letters, uint64_t *bytes)
{
    tow_status status = TOW_OK;
    while (status == TOW_OK && (batch.size || batch.failed)) {
        struct tow_reader data = tow_get_part(&batch, tow_get_u32(&batch));
        *bytes += footprint(sender, data.size);
        if (batch.failed)
            status = tow_fail(TOW_ERR_BAD_DATA, "a batch of notifications is malformed");
        else if ((status = add_letter(letters, sender, data)) == TOW_OK)
            status = check_room(inbox, *bytes);
    }
    return status;
}

tow_status tow_inbox_put(struct tow_inbox *inbox, const char *sender, const void *batch,
                         size_t size, void (*acknowledge)(void *), void *arg)
{
    TOW_CHAIN(fresh);
    uint64_t bytes = 0, *last = NULL;
    struct tow_reader in = tow_reader_of(batch, size), dismissals;
    struct tow_preamble preamble;
    bool is_numbered = tow_preamble_take(&in, &preamble, &dismissals) && !in.failed;
    tow_status opened = open_batch(inbox, sender, in, &fresh, &bytes);

    pthread_mutex_lock(&inbox->lock);
    tow_status status =
        is_numbered ? tow_receipts_look_up(&inbox->receipts, &preamble, in.size, &last) : TOW_OK;
    bool is_new = status == TOW_OK && (!is_numbered || last);
    if (is_new)
        status = opened == TOW_OK ? check_room(inbox, bytes) : opened;
    if (is_new && status == TOW_OK) {
        for (struct tow_chain *node; (node = tow_chain_pop(&fresh));)
            tow_chain_append(&inbox->letters, node);
        inbox->bytes += bytes;
        if (last)
            *last = preamble.number;
    }
    if (status == TOW_OK && acknowledge)
        acknowledge(arg);
    pthread_mutex_unlock(&inbox->lock);
    free_letters(&fresh);
    return status;
}

tow_notification *tow_inbox_take(struct tow_inbox *inbox)
{
    if (!inbox->bytes)
        return NULL;
    pthread_mutex_lock(&inbox->lock);
    struct tow_chain *node = tow_chain_pop(&inbox->letters);
    struct tow_letter *letter = node ? TOW_CONTAINER(node, struct tow_letter, node) : NULL;
    if (letter)
        inbox->bytes -= footprint(letter->notification.sender, letter->notification.size);
    pthread_mutex_unlock(&inbox->lock);
    return letter ? &letter->notification : NULL;
}

void tow_notification_free(tow_notification *notification)
{
    free(notification);
}
