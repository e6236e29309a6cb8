#include "peers/receipts.h"

struct sender {
    struct tow_range by_id;
    struct tow_chain node;
    uint64_t known_from;            /* a batch with a lower number may have been forgotten */
    uint64_t last[TOW_BATCH_SLOTS]; /* the highest number that was delivered, by slot */
};

void tow_receipts_init(struct tow_receipts *receipts)
{
    *receipts = (struct tow_receipts){0};
    tow_chain_init(&receipts->senders);
}

void tow_receipts_destroy(struct tow_receipts *receipts)
{
    tow_chain_each (node, &receipts->senders)
        free(TOW_CONTAINER(node, struct sender, node));
}

static struct sender *make_room(struct tow_receipts *receipts)
{
    if (receipts->count < TOW_SENDERS_MAX) {
        struct sender *sender = malloc(sizeof(*sender));
        receipts->count += sender != NULL;
        return sender;
    }
    struct sender *oldest = TOW_CONTAINER(tow_chain_pop(&receipts->senders), struct sender, node);
    tow_ranges_remove(&receipts->by_id, &oldest->by_id);
    receipts->has_forgotten = true;
    return oldest;
}

static struct sender *find_or_add(struct tow_receipts *receipts,
                                  const struct tow_preamble *preamble, size_t size)
{
    struct tow_range *found = tow_ranges_first_covering(&receipts->by_id, preamble->sender, 0, 1);
    if (found)
        return TOW_CONTAINER(found, struct sender, by_id);
    bool may_be_old = receipts->has_forgotten;
    struct sender *sender = make_room(receipts);
    if (!sender)
        return NULL;
    *sender = (struct sender){.by_id = {preamble->sender, 0, 1}};
    if (may_be_old)
        sender->known_from = preamble->number + (size && preamble->is_repeat);
    tow_chain_init(&sender->node);
    tow_ranges_insert(&receipts->by_id, &sender->by_id);
    return sender;
}

/* A slot has one batch at a time, so its numbers rise. */
tow_status tow_receipts_look_up(struct tow_receipts *receipts, const struct tow_preamble *preamble,
                                size_t size, uint64_t **last)
{
    struct sender *sender = find_or_add(receipts, preamble, size);
    if (!sender)
        return tow_fail_memory();
    tow_chain_move(&receipts->senders, &sender->node);
    uint64_t *slot = &sender->last[preamble->number % TOW_BATCH_SLOTS];
    if (!size || preamble->number <= *slot)
        return TOW_OK;
    if (preamble->is_repeat && preamble->number < sender->known_from)
        return tow_fail(TOW_ERR_PEER_LOST,
                        "it cannot tell whether these notifications have arrived");
    *last = slot;
    return TOW_OK;
}
