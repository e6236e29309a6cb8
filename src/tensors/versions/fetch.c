#include "tensors/versions/fetch.h"

#include "tensors/versions/hash.h"
#include "tensors/versions/packet.h"

enum {
    WRONG_MAX = 3
};

static struct tow_batch *batch_of(const struct tow_fetch *fetch, const struct tow_chore *chore)
{
    return &fetch->batches->at[chore->batch];
}

static struct tow_owner *owner_of(const struct tow_fetch *fetch, const struct tow_chore *chore)
{
    return fetch->parties[batch_of(fetch, chore)->party];
}

/* NULL if the chore goes to the owner. */
static struct tow_senior *senior_of(const struct tow_fetch *fetch, const struct tow_chore *chore)
{
    return chore->source < fetch->seniors->count ? &fetch->seniors->at[chore->source] : NULL;
}

static uint64_t slot_of(const struct tow_fetch *fetch, const struct tow_chore *chore)
{
    return (uint64_t)(chore - fetch->chores) * TOW_BATCH_SIZE;
}

static void count_received(struct tow_fetch *fetch, const struct tow_chore *chore, uint64_t bytes)
{
    fetch->info->received_bytes += bytes;
    if (senior_of(fetch, chore))
        fetch->info->relayed_bytes += bytes;
    else
        owner_of(fetch, chore)->received_bytes += bytes;
}

/* Where a function from here on fails a chore, the cause lies with its source, unless `*is_ours`
 * is set. */

static tow_status ask(struct tow_fetch *fetch, struct tow_chore *chore, size_t source)
{
    const struct tow_batch *batch = batch_of(fetch, chore);
    chore->stage = TOW_CHORE_ASKING;
    chore->source = source;
    chore->base = batch->version;
    chore->inquiry.priority = fetch->priority;
    struct tow_ask wish = {.kind = TOW_ASK_PACKET,
                           .version = fetch->version,
                           .base = chore->base,
                           .view = fetch->batches->view,
                           .batch = chore->batch};
    if (senior_of(fetch, chore))
        return tow_inquiry_ask(&chore->inquiry, senior_of(fetch, chore)->desk, wish, NULL, 0);
    const struct tow_contact_info *owner = &owner_of(fetch, chore)->contact;
    struct tow_writer order = {0};
    struct tow_tile piece;
    for (struct tow_reader pieces = tow_batch_pieces(batch); tow_piece_next(&pieces, &piece);)
        tow_packet_order(&order, &piece, owner->snapshot);
    tow_status status =
        order.failed ? tow_fail_memory()
                     : tow_inquiry_ask(&chore->inquiry, owner->desk, wish, order.data, order.size);
    free(order.data);
    return status;
}

/* A senior has our layout, so its bytes land in place. An owner's land packed in the slot. */
static tow_status read_whole(struct tow_fetch *fetch, struct tow_chore *chore)
{
    struct tow_senior *senior = senior_of(fetch, chore);
    struct tow_fetch_room *room = fetch->room;
    tow_status status = senior ? TOW_OK
                               : tow_slots_memory_fit(&room->slots, room->tray.set->agent,
                                                      TOW_BATCH_SIZE, TOW_WINDOW / 2);
    struct tow_row_lists lists = {0};
    struct tow_reader pieces = tow_batch_pieces(batch_of(fetch, chore));
    tow_memory type = TOW_MEM_HOST;
    struct tow_tile piece;
    for (uint64_t at = slot_of(fetch, chore); status == TOW_OK && tow_piece_next(&pieces, &piece);
         at += tow_piece_bytes(&piece)) {
        if (senior) {
            type = piece.entry[TOW_NEAR]->type;
            tow_tile_take_side(&piece, TOW_FAR, &piece, TOW_NEAR);
        } else {
            tow_tile_take_side(&piece, TOW_NEAR, &piece, TOW_FAR);
            tow_tile_pack(&piece, TOW_NEAR, at);
        }
        tow_tile_sort(&piece, TOW_FAR);
        struct tow_ruling ruling = tow_tile_rule(&piece);
        uint32_t area = piece.entry[TOW_FAR]->area;
        status = tow_row_lists_add(&lists, &piece, &ruling, (uint32_t[]){senior ? area : 0, area});
    }
    tow_scope *scopes[] = {senior ? room->tray.set->scope : room->slots.scope,
                           senior ? senior->tensors
                                  : owner_of(fetch, chore)->contact.snapshot->scope};
    tow_request *request;
    if (status == TOW_OK)
        status =
            tow_row_lists_request(&lists, TOW_READ, scopes, (tow_memory[]){type, type}, &request);
    tow_row_lists_destroy(&lists);
    chore->stage = TOW_CHORE_READING;
    batch_of(fetch, chore)->version = 0;
    return status == TOW_OK ? tow_inquiry_post(&chore->inquiry, request) : status;
}

/* Goes through a batch's pieces, and says whether they then have the chore's hash. Each is taken
 * from `landed` if that is given, and otherwise gets its part of any `delta`. */
static tow_status settle(struct tow_fetch *fetch, const struct tow_chore *chore, char *landed,
                         struct tow_reader *delta, bool *is_right)
{
    struct tow_tray *tray = &fetch->room->tray;
    uint64_t hash = 0;
    struct tow_tile piece;
    for (struct tow_reader pieces = tow_batch_pieces(batch_of(fetch, chore));
         tow_piece_next(&pieces, &piece); landed += landed ? tow_piece_bytes(&piece) : 0) {
        char *packed = landed;
        tow_status status = landed ? TOW_OK : tow_tray_load(tray, &piece, &packed);
        if (status == TOW_OK) {
            bool is_new = landed || (delta && tow_packet_apply(delta, &piece, packed));
            hash = tow_hash(hash, packed, tow_piece_bytes(&piece));
            status = is_new ? tow_tray_store(tray, &piece, packed) : TOW_OK;
        }
        if (status != TOW_OK)
            return tow_fail_tensor(status, piece.entry[TOW_NEAR]->name, "cannot be updated: %s",
                                   tow_last_error());
    }
    *is_right = hash == chore->hash;
    return TOW_OK;
}

/* The inquiry's reply is still the packet, since reading a whole batch leaves that alone. */
static void finish(struct tow_fetch *fetch, struct tow_chore *chore)
{
    struct tow_batch *batch = batch_of(fetch, chore);
    if (fetch->relay)
        tow_relay_add(fetch->relay, chore->batch, chore->base, tow_inquiry_reply(&chore->inquiry));
    if (chore->timed_from)
        tow_seniors_judge(fetch->seniors, chore->source, tow_now() - chore->timed_from);
    batch->version = fetch->version;
    chore->stage = TOW_CHORE_FREE;
    fetch->done++;
    fetch->done_bytes += batch->bytes;
}

/* Asks the followed source for the batch, once that has it. */
static tow_status retry(struct tow_fetch *fetch, struct tow_chore *chore)
{
    struct tow_seniors *seniors = fetch->seniors;
    chore->timed_from = 0;
    chore->stage = TOW_CHORE_WAITING;
    chore->source = seniors->count;
    if (chore->batch >= tow_seniors_done(seniors, seniors->followed))
        return TOW_OK;
    return ask(fetch, chore, seniors->followed);
}

static tow_status take_packet(struct tow_fetch *fetch, struct tow_chore *chore, bool *is_ours)
{
    struct tow_reader packet = tow_inquiry_reply(&chore->inquiry);
    if (!packet.size && senior_of(fetch, chore))
        return ask(fetch, chore, fetch->seniors->count);
    if (!packet.size) {
        fetch->is_overtaken = true;
        chore->stage = TOW_CHORE_FREE;
        return TOW_OK;
    }
    count_received(fetch, chore, packet.size);
    chore->hash = tow_get_u64(&packet);
    bool is_right = false;
    tow_status status = packet.size ? settle(fetch, chore, NULL, &packet, &is_right) : TOW_OK;
    if ((*is_ours = status != TOW_OK))
        return status;
    if (!is_right) {
        /* A senior that lacks the packet may well have the bytes. */
        size_t followed = fetch->seniors->followed;
        if (!chore->timed_from && !chore->wrong &&
            chore->batch < tow_seniors_done(fetch->seniors, followed))
            chore->source = followed;
        return read_whole(fetch, chore);
    }
    fetch->info->patched_bytes += batch_of(fetch, chore)->bytes;
    finish(fetch, chore);
    return TOW_OK;
}

/* An owner's bytes are wrong if it has begun to publish. Asking it again shows that. */
static tow_status take_whole(struct tow_fetch *fetch, struct tow_chore *chore, bool *is_ours)
{
    bool is_relayed = senior_of(fetch, chore), is_right = false;
    count_received(fetch, chore, batch_of(fetch, chore)->bytes);
    char *landed = is_relayed ? NULL : fetch->room->slots.bytes + slot_of(fetch, chore);
    tow_status status = settle(fetch, chore, landed, NULL, &is_right);
    if ((*is_ours = status != TOW_OK))
        return status;
    if (is_right) {
        fetch->whole_bytes += batch_of(fetch, chore)->bytes;
        finish(fetch, chore);
        return TOW_OK;
    }
    if (is_relayed || ++chore->wrong == WRONG_MAX)
        return tow_fail(TOW_ERR_IO, "the bytes from \"%.100s\" do not have their hash",
                        is_relayed ? tow_scope_owner(senior_of(fetch, chore)->desk)
                                   : tow_tensors_owner(owner_of(fetch, chore)->set));
    return ask(fetch, chore, chore->source);
}

/* Too many replies were under way for the desk's ring. If one at a time is too many, a hash alone
 * still fits a cell. */
static tow_status take_loss(struct tow_fetch *fetch, struct tow_chore *chore)
{
    size_t window = TOW_WINDOW - fetch->narrowed;
    if (window == 1 && ++chore->lost >= WRONG_MAX)
        batch_of(fetch, chore)->version = 0;
    fetch->narrowed += window / 2;
    return ask(fetch, chore, chore->source);
}

static tow_status step(struct tow_fetch *fetch, struct tow_chore *chore, bool *is_ours)
{
    const struct tow_senior *senior = senior_of(fetch, chore);
    if (chore->stage == TOW_CHORE_WAITING || (senior && senior->is_out)) {
        tow_inquiry_stop(&chore->inquiry);
        return retry(fetch, chore);
    }
    tow_status status = tow_inquiry_poll(&chore->inquiry);
    if (status == TOW_REPLY_LOST)
        return take_loss(fetch, chore);
    if (status != TOW_OK)
        return status;
    return chore->stage == TOW_CHORE_ASKING ? take_packet(fetch, chore, is_ours)
                                            : take_whole(fetch, chore, is_ours);
}

/* Does without the source of a chore that has failed. */
static tow_status blame(struct tow_fetch *fetch, struct tow_chore *chore, tow_status status)
{
    chore->stage = TOW_CHORE_WAITING;
    if (!senior_of(fetch, chore))
        return tow_owners_lose(fetch->owners, owner_of(fetch, chore), status);
    tow_seniors_drop(fetch->seniors, chore->source);
    return TOW_OK;
}

/* Gives the next batch to one of the first `window` chores, if one is free and `source` has that
 * batch. Returns the chore, or NULL. */
static struct tow_chore *claim(struct tow_fetch *fetch, size_t source, size_t window)
{
    struct tow_chore *chore = fetch->chores;
    while (chore < fetch->chores + window && chore->stage != TOW_CHORE_FREE)
        chore++;
    if (chore == fetch->chores + window || fetch->next >= tow_seniors_done(fetch->seniors, source))
        return NULL;
    chore->batch = fetch->next++;
    chore->wrong = chore->lost = 0;
    chore->timed_from = 0;
    return chore;
}

static tow_status start_chores(struct tow_fetch *fetch)
{
    struct tow_seniors *seniors = fetch->seniors;
    size_t beyond = tow_seniors_review(seniors, fetch->done);
    struct tow_chore *chore = beyond == SIZE_MAX ? NULL : claim(fetch, beyond, TOW_WINDOW);
    tow_status status = TOW_OK;
    if (chore) {
        chore->timed_from = tow_now();
        status = ask(fetch, chore, beyond);
    }
    /* The last chore is kept for timing. */
    size_t window = tow_min(TOW_WINDOW - fetch->narrowed, TOW_WINDOW - 1);
    while (status >= 0 && (chore = claim(fetch, seniors->followed, window)))
        status = ask(fetch, chore, seniors->followed);
    return status < 0 ? blame(fetch, chore, status) : TOW_OK;
}

tow_status tow_fetch_work(struct tow_fetch *fetch, struct tow_vigil *vigil)
{
    struct tow_chore *end = fetch->chores + TOW_WINDOW;
    size_t unasked = fetch->next;
    for (struct tow_chore *chore = fetch->chores; chore < end; chore++)
        unasked = chore->stage == TOW_CHORE_WAITING ? tow_min(unasked, chore->batch) : unasked;
    tow_seniors_tend(fetch->seniors, unasked, vigil);
    tow_status status = TOW_OK;
    for (struct tow_chore *chore = fetch->chores; status >= 0 && chore < end; chore++) {
        bool is_ours = false;
        status = chore->stage == TOW_CHORE_FREE ? TOW_OK : step(fetch, chore, &is_ours);
        if (status < 0 && !is_ours)
            status = blame(fetch, chore, status);
        if (status >= 0)
            status = start_chores(fetch);
    }
    for (struct tow_chore *chore = fetch->chores; chore < end; chore++)
        tow_vigil_add(vigil, &chore->inquiry);
    return status < 0 ? status : fetch->done == fetch->batches->count ? TOW_OK : TOW_PENDING;
}

void tow_fetch_end(struct tow_fetch *fetch)
{
    for (size_t i = 0; i < TOW_WINDOW; i++)
        tow_inquiry_destroy(&fetch->chores[i].inquiry);
    tow_seniors_rest(fetch->seniors);
}
