#include "peers/inbox.h"

#include "base/codec.h"
#include "base/error.h"

struct tow_letter {
    tow_notification notification;
    struct tow_letter *next;
    char bytes[]; /* the data, a zero, the sender */
};

static size_t footprint(const char *sender, size_t size)
{
    return sizeof(struct tow_letter) + size + strlen(sender) + 2;
}

static void free_letters(struct tow_letter *letter)
{
    while (letter) {
        struct tow_letter *next = letter->next;
        free(letter);
        letter = next;
    }
}

void tow_inbox_init(struct tow_inbox *inbox)
{
    pthread_mutex_init(&inbox->lock, NULL);
    inbox->end = &inbox->first;
}

void tow_inbox_destroy(struct tow_inbox *inbox)
{
    free_letters(inbox->first);
    pthread_mutex_destroy(&inbox->lock);
}

static struct tow_letter *write_letter(const char *sender, struct tow_reader data)
{
    struct tow_letter *letter = malloc(footprint(sender, data.size));
    if (!letter)
        return NULL;
    size_t size = data.size;
    char *name = letter->bytes + size + 1;
    tow_get(&data, letter->bytes, size);
    letter->bytes[size] = '\0';
    memcpy(name, sender, strlen(sender) + 1);
    letter->notification = (tow_notification){name, letter->bytes, size};
    letter->next = NULL;
    return letter;
}

static tow_status check_room(const struct tow_inbox *inbox, uint64_t bytes)
{
    if (inbox->bytes + bytes <= inbox->limit)
        return TOW_OK;
    return tow_fail(TOW_ERR_LIMIT, "untaken notifications would exceed %lu bytes (TOW_INBOX_SIZE)",
                    inbox->limit);
}

tow_status tow_inbox_put(struct tow_inbox *inbox, const char *sender, const void *batch,
                         size_t size, void (*acknowledge)(void *), void *arg)
{
    struct tow_letter *first = NULL, **end = &first;
    uint64_t bytes = 0;
    tow_status status = TOW_OK;
    for (struct tow_reader reader = tow_reader_of(batch, size); status == TOW_OK && reader.size;) {
        struct tow_reader data = tow_get_part(&reader, tow_get_u32(&reader));
        bytes += footprint(sender, data.size);
        if (data.failed)
            status = tow_fail(TOW_ERR_BAD_DATA, "a batch of notifications is malformed");
        else if (!(*end = write_letter(sender, data)))
            status = tow_fail_memory();
        else {
            end = &(*end)->next;
            status = check_room(inbox, bytes);
        }
    }

    pthread_mutex_lock(&inbox->lock);
    if (status == TOW_OK)
        status = check_room(inbox, bytes);
    if (status == TOW_OK && first) {
        *inbox->end = first;
        inbox->end = end;
        inbox->bytes += bytes;
        first = NULL;
    }
    if (status == TOW_OK && acknowledge)
        acknowledge(arg);
    pthread_mutex_unlock(&inbox->lock);
    free_letters(first);
    return status;
}

tow_notification *tow_inbox_take(struct tow_inbox *inbox)
{
    if (!inbox->bytes)
        return NULL;
    pthread_mutex_lock(&inbox->lock);
    struct tow_letter *letter = inbox->first;
    if (letter) {
        inbox->first = letter->next;
        if (!inbox->first)
            inbox->end = &inbox->first;
        inbox->bytes -= footprint(letter->notification.sender, letter->notification.size);
    }
    pthread_mutex_unlock(&inbox->lock);
    return letter ? &letter->notification : NULL;
}

void tow_notification_free(tow_notification *notification)
{
    free(notification);
}
