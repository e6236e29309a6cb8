#include "versions/fetch.h"

#include "versions/hash.h"
#include "versions/packet.h"

enum {
    WRONG_MAX = 3
};

static struct tow_batch *batch_of(const struct tow_fetch *fetch, const struct tow_trip *trip)
{
    return &fetch->batches->at[trip->batch];
}

static struct tow_owner *owner_of(const struct tow_fetch *fetch, const struct tow_trip *trip)
{
    return fetch->parties[batch_of(fetch, trip)->party];
}

/* NULL if the trip goes to the owner. */
static struct tow_senior *senior_of(const struct tow_fetch *fetch, const struct tow_trip *trip)
{
    return trip->source < fetch->seniors->count ? &fetch->seniors->at[trip->source] : NULL;
}

static uint64_t slot_of(const struct tow_fetch *fetch, const struct tow_trip *trip)
{
    return (uint64_t)(trip - fetch->trips) * TOW_BATCH_SIZE;
}

static void count_received(struct tow_fetch *fetch, const struct tow_trip *trip, uint64_t bytes)
{
    fetch->info->received_bytes += bytes;
    if (senior_of(fetch, trip))
        fetch->info->relayed_bytes += bytes;
    else
        owner_of(fetch, trip)->received_bytes += bytes;
}

/* Where a function from here on fails a trip, the cause lies with its source, unless `*is_ours`
 * is set. */

static tow_status ask(struct tow_fetch *fetch, struct tow_trip *trip, size_t source)
{
    const struct tow_batch *batch = batch_of(fetch, trip);
    trip->stage = TOW_TRIP_ASKING;
    trip->source = source;
    trip->base = batch->version;
    trip->inquiry.priority = fetch->priority;
    struct tow_ask wish = {.kind = TOW_ASK_PACKET,
                           .version = fetch->version,
                           .base = trip->base,
                           .view = fetch->batches->view,
                           .batch = trip->batch};
    if (senior_of(fetch, trip))
        return tow_inquiry_ask(&trip->inquiry, senior_of(fetch, trip)->desk, wish, NULL, 0);
    const struct tow_contact_info *owner = &owner_of(fetch, trip)->contact;
    struct tow_writer order = {0};
    struct tow_tile piece;
    for (struct tow_reader pieces = tow_batch_pieces(batch); tow_piece_next(&pieces, &piece);)
        tow_packet_order(&order, &piece, owner->snapshot);
    tow_status status =
        order.failed ? tow_fail_memory()
                     : tow_inquiry_ask(&trip->inquiry, owner->desk, wish, order.data, order.size);
    free(order.data);
    return status;
}

/* A senior has our layout, so its bytes land in place. An owner's land packed in the slot. */
static tow_status read_whole(struct tow_fetch *fetch, struct tow_trip *trip)
{
    struct tow_senior *senior = senior_of(fetch, trip);
    struct tow_fetch_room *room = fetch->room;
    tow_status status = senior ? TOW_OK
                               : tow_slots_memory_fit(&room->slots, room->tray.set->agent,
                                                      TOW_BATCH_SIZE, TOW_WINDOW / 2);
    struct tow_row_lists lists = {0};
    struct tow_reader pieces = tow_batch_pieces(batch_of(fetch, trip));
    tow_memory type = TOW_MEM_HOST;
    struct tow_tile piece;
    for (uint64_t at = slot_of(fetch, trip); status == TOW_OK && tow_piece_next(&pieces, &piece);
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
                                  : owner_of(fetch, trip)->contact.snapshot->scope};
    tow_request *request;
    if (status == TOW_OK)
        status =
            tow_row_lists_request(&lists, TOW_READ, scopes, (tow_memory[]){type, type}, &request);
    tow_row_lists_destroy(&lists);
    trip->stage = TOW_TRIP_READING;
    batch_of(fetch, trip)->version = 0;
    return status == TOW_OK ? tow_inquiry_post(&trip->inquiry, request) : status;
}

/* Goes through a batch's pieces, and says whether they then have the trip's hash. Each is taken
 * from `landed` if that is given, and otherwise gets its part of any `delta`. */
static tow_status settle(struct tow_fetch *fetch, const struct tow_trip *trip, char *landed,
                         struct tow_reader *delta, bool *is_right)
{
    struct tow_tray *tray = &fetch->room->tray;
    uint64_t hash = 0;
    struct tow_tile piece;
    for (struct tow_reader pieces = tow_batch_pieces(batch_of(fetch, trip));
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
    *is_right = hash == trip->hash;
    return TOW_OK;
}

/* The inquiry's reply is still the packet, since reading a whole batch leaves that alone. */
static void finish(struct tow_fetch *fetch, struct tow_trip *trip)
{
    struct tow_batch *batch = batch_of(fetch, trip);
    if (fetch->relay)
        tow_relay_add(fetch->relay, trip->batch, trip->base, tow_inquiry_reply(&trip->inquiry));
    if (trip->timed_from)
        tow_seniors_judge(fetch->seniors, trip->source, tow_now() - trip->timed_from);
    batch->version = fetch->version;
    trip->stage = TOW_TRIP_FREE;
    fetch->narrowed -= fetch->narrowed && fetch->done % 4 == 0;
    fetch->done++;
    fetch->done_bytes += batch->bytes;
}

/* Asks the followed source for the batch, once that has it. */
static tow_status retry(struct tow_fetch *fetch, struct tow_trip *trip)
{
    struct tow_seniors *seniors = fetch->seniors;
    trip->timed_from = 0;
    trip->stage = TOW_TRIP_WAITING;
    trip->source = seniors->count;
    if (trip->batch >= tow_seniors_done(seniors, seniors->followed))
        return TOW_OK;
    return ask(fetch, trip, seniors->followed);
}

static tow_status take_packet(struct tow_fetch *fetch, struct tow_trip *trip, bool *is_ours)
{
    struct tow_reader packet = tow_inquiry_reply(&trip->inquiry);
    if (!packet.size && senior_of(fetch, trip))
        return ask(fetch, trip, fetch->seniors->count);
    if (!packet.size) {
        fetch->is_overtaken = true;
        trip->stage = TOW_TRIP_FREE;
        return TOW_OK;
    }
    count_received(fetch, trip, packet.size);
    trip->hash = tow_get_u64(&packet);
    bool is_right = false;
    tow_status status = packet.size ? settle(fetch, trip, NULL, &packet, &is_right) : TOW_OK;
    if ((*is_ours = status != TOW_OK))
        return status;
    if (!is_right) {
        /* A senior that lacks the packet may well have the bytes. */
        size_t followed = fetch->seniors->followed;
        if (!trip->timed_from && !trip->wrong &&
            trip->batch < tow_seniors_done(fetch->seniors, followed))
            trip->source = followed;
        return read_whole(fetch, trip);
    }
    fetch->info->patched_bytes += batch_of(fetch, trip)->bytes;
    finish(fetch, trip);
    return TOW_OK;
}

/* An owner's bytes are wrong if it has begun to publish. Asking it again shows that. */
static tow_status take_whole(struct tow_fetch *fetch, struct tow_trip *trip, bool *is_ours)
{
    bool is_relayed = senior_of(fetch, trip), is_right = false;
    count_received(fetch, trip, batch_of(fetch, trip)->bytes);
    char *landed = is_relayed ? NULL : fetch->room->slots.bytes + slot_of(fetch, trip);
    tow_status status = settle(fetch, trip, landed, NULL, &is_right);
    if ((*is_ours = status != TOW_OK))
        return status;
    if (is_right) {
        fetch->whole_bytes += batch_of(fetch, trip)->bytes;
        finish(fetch, trip);
        return TOW_OK;
    }
    if (is_relayed || ++trip->wrong == WRONG_MAX)
        return tow_fail(TOW_ERR_IO, "the bytes from \"%.100s\" do not have their hash",
                        is_relayed ? tow_scope_owner(senior_of(fetch, trip)->desk)
                                   : tow_tensors_owner(owner_of(fetch, trip)->set));
    return ask(fetch, trip, trip->source);
}

/* Too many replies were under way for the desk's ring. If the narrowest window does not help, it
 * asks with no base: that reply is only a hash, and needs no room in the ring. */
static tow_status take_loss(struct tow_fetch *fetch, struct tow_trip *trip)
{
    size_t window = TOW_WINDOW - fetch->narrowed;
    if (window == 1 && ++trip->lost >= WRONG_MAX)
        batch_of(fetch, trip)->version = 0;
    fetch->narrowed += window / 2;
    return ask(fetch, trip, trip->source);
}

static tow_status step(struct tow_fetch *fetch, struct tow_trip *trip, bool *is_ours)
{
    const struct tow_senior *senior = senior_of(fetch, trip);
    if (trip->stage == TOW_TRIP_WAITING || (senior && senior->is_out)) {
        tow_inquiry_stop(&trip->inquiry);
        return retry(fetch, trip);
    }
    tow_status status = tow_inquiry_poll(&trip->inquiry);
    if (status == TOW_REPLY_LOST)
        return take_loss(fetch, trip);
    if (status != TOW_OK)
        return status;
    return trip->stage == TOW_TRIP_ASKING ? take_packet(fetch, trip, is_ours)
                                          : take_whole(fetch, trip, is_ours);
}

/* Does without the source of a trip that has failed. */
static tow_status blame(struct tow_fetch *fetch, struct tow_trip *trip, tow_status status)
{
    trip->stage = TOW_TRIP_WAITING;
    if (!senior_of(fetch, trip))
        return tow_owners_lose(fetch->owners, owner_of(fetch, trip), status);
    tow_seniors_drop(fetch->seniors, trip->source);
    return TOW_OK;
}

/* Gives the next batch to one of the first `window` trips, if one is free and `source` has that
 * batch. Returns the trip, or NULL. */
static struct tow_trip *claim(struct tow_fetch *fetch, size_t source, size_t window)
{
    struct tow_trip *trip = fetch->trips;
    while (trip < fetch->trips + window && trip->stage != TOW_TRIP_FREE)
        trip++;
    if (trip == fetch->trips + window || fetch->next >= tow_seniors_done(fetch->seniors, source))
        return NULL;
    trip->batch = fetch->next++;
    trip->wrong = trip->lost = 0;
    trip->timed_from = 0;
    return trip;
}

static tow_status start_trips(struct tow_fetch *fetch)
{
    struct tow_seniors *seniors = fetch->seniors;
    size_t beyond = tow_seniors_review(seniors, fetch->done);
    struct tow_trip *trip = beyond == SIZE_MAX ? NULL : claim(fetch, beyond, TOW_WINDOW);
    tow_status status = TOW_OK;
    if (trip) {
        trip->timed_from = tow_now();
        status = ask(fetch, trip, beyond);
    }
    /* The last trip is kept for timing. */
    size_t window = tow_min(TOW_WINDOW - fetch->narrowed, TOW_WINDOW - 1);
    while (status >= 0 && (trip = claim(fetch, seniors->followed, window)))
        status = ask(fetch, trip, seniors->followed);
    return status < 0 ? blame(fetch, trip, status) : TOW_OK;
}

tow_status tow_fetch_work(struct tow_fetch *fetch, struct tow_vigil *vigil)
{
    struct tow_trip *end = fetch->trips + TOW_WINDOW;
    size_t unasked = fetch->next;
    for (struct tow_trip *trip = fetch->trips; trip < end; trip++)
        unasked = trip->stage == TOW_TRIP_WAITING ? tow_min(unasked, trip->batch) : unasked;
    tow_seniors_tend(fetch->seniors, unasked, vigil);
    tow_status status = TOW_OK;
    for (struct tow_trip *trip = fetch->trips; status >= 0 && trip < end; trip++) {
        bool is_ours = false;
        status = trip->stage == TOW_TRIP_FREE ? TOW_OK : step(fetch, trip, &is_ours);
        if (status < 0 && !is_ours)
            status = blame(fetch, trip, status);
        if (status >= 0)
            status = start_trips(fetch);
    }
    for (struct tow_trip *trip = fetch->trips; trip < end; trip++)
        tow_vigil_add(vigil, &trip->inquiry);
    return status < 0 ? status : fetch->done == fetch->batches->count ? TOW_OK : TOW_PENDING;
}

void tow_fetch_end(struct tow_fetch *fetch)
{
    for (size_t i = 0; i < TOW_WINDOW; i++)
        tow_inquiry_destroy(&fetch->trips[i].inquiry);
    tow_seniors_rest(fetch->seniors);
}
