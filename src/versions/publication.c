#include "versions/publication.h"

#include "tensors/share.h"
#include "versions/hash.h"
#include "versions/packet.h"

#define DOOR_BYTES (sizeof(uint32_t) + TOW_CARD_BYTES)

/* Nothing announces that a seat has lapsed, so a wait looks again this often. */
#define LOOK_NS (100 * TOW_MS)

static void lock(struct tow_publication *publication)
{
    pthread_mutex_lock(&publication->lock);
}

static void unlock(struct tow_publication *publication)
{
    pthread_mutex_unlock(&publication->lock);
}

static bool send_packet(struct tow_publication *publication, const struct tow_ask *ask,
                        struct tow_reader order)
{
    lock(publication);
    bool has_it = ask->version && ask->version == publication->version;
    publication->packers += has_it;
    unlock(publication);
    if (!has_it) {
        tow_desk_reply(&publication->desk, ask, NULL, 0);
        return true;
    }
    size_t age =
        ask->base == ask->version ? 0 : tow_snapshot_age(&publication->snapshot, ask->base);
    tow_bytes packet;
    bool is_made = tow_packet_make(&publication->snapshot, order, age, &packet);
    lock(publication);
    bool is_awaited = !--publication->packers && !publication->version;
    unlock(publication);
    if (is_awaited)
        tow_wakeup_raise(&publication->wakeup);
    if (is_made)
        tow_desk_reply(&publication->desk, ask, packet.data, packet.size);
    free(packet.data);
    return is_made;
}

/* Under the lock. A version that a publish is about to replace gets no new reservation, so that the
 * publish's wait ends. */
static void renew_seat(struct tow_publication *publication, struct tow_reader_seat *seat,
                       uint64_t wanted, struct tow_desk_state *state)
{
    state->readers = tow_audience_begin(&publication->audience, seat);
    if (!wanted || wanted > seat->reserved)
        seat->reserved =
            wanted ? tow_max(wanted, tow_max(publication->version, publication->coming)) : 0;
    if (tow_seat_reserves(seat, publication->version))
        state->coming = 0; /* it does not come before this reader has finished */
}

/* Under the lock, which keeps a snapshot that has a version from being refreshed. */
static void join(struct tow_publication *publication, struct tow_reader_seat *seat,
                 struct tow_ask ask, struct tow_reader card, struct tow_writer *reply)
{
    if (ask.base != ask.version &&
        !(publication->version && tow_snapshot_favours(&publication->snapshot, ask.base)))
        ask.base = 0;
    tow_audience_join(&publication->audience, seat, &ask, card, reply);
}

/* Under the lock. */
static bool serve(struct tow_publication *publication, const struct tow_ask *ask,
                  struct tow_reader rest, struct tow_writer *reply)
{
    struct tow_desk_state state = {publication->version, .coming = publication->coming};
    struct tow_reader_seat *seat = NULL;
    if (ask->kind != TOW_ASK_STATE &&
        !(seat = tow_audience_seat(&publication->audience, ask->reader)))
        return false;
    if (ask->kind == TOW_ASK_JOIN) {
        join(publication, seat, *ask, rest, reply);
    } else if (ask->kind == TOW_ASK_LEAVE) {
        tow_audience_end(&publication->audience, seat, ask->version);
    } else {
        if (seat)
            renew_seat(publication, seat, ask->version, &state);
        else
            state.version = publication->latest;
        tow_put(reply, &state, sizeof(state));
    }
    return !reply->failed;
}

static bool answer(struct tow_desk *desk, const struct tow_ask *ask, struct tow_reader rest)
{
    struct tow_publication *publication = TOW_CONTAINER(desk, struct tow_publication, desk);
    if (ask->kind == TOW_ASK_PACKET)
        return send_packet(publication, ask, rest);
    if (ask->kind > TOW_ASK_LEAVE || rest.size > TOW_CARD_BYTES)
        return false;
    struct tow_writer reply = {0};
    lock(publication);
    bool is_served = serve(publication, ask, rest, &reply);
    unlock(publication);
    if (ask->kind == TOW_ASK_LEAVE || (ask->kind == TOW_ASK_SEAT && ask->version))
        tow_wakeup_raise(&publication->wakeup);
    if (is_served && ask->kind != TOW_ASK_LEAVE)
        tow_desk_reply(desk, ask, reply.data, reply.size);
    free(reply.data);
    return is_served;
}

void tow_publication_init(struct tow_publication *publication, tow_tensors *set)
{
    publication->set = set;
    publication->desk.answer = answer;
    pthread_mutex_init(&publication->door_lock, NULL);
    pthread_mutex_init(&publication->publishing, NULL);
    pthread_mutex_init(&publication->lock, NULL);
}

/* Under the lock. */
static tow_status check_open(const struct tow_publication *publication)
{
    return publication->is_closed ? tow_fail(TOW_ERR_CLOSED, "the set of tensors is closed")
                                  : TOW_OK;
}

/* Under the door's lock. */
static tow_status build_door(struct tow_publication *publication)
{
    lock(publication);
    tow_status status = check_open(publication);
    unlock(publication);
    if (status != TOW_OK || publication->door_scope)
        return status;
    if (!publication->door && !(publication->door = calloc(DOOR_BYTES, 1)))
        return tow_fail_memory();
    tow_area area = {TOW_MEM_HOST, {(uintptr_t)publication->door, DOOR_BYTES}};
    return tow_scope_create(publication->set->agent, &area, 1, NULL, NULL,
                            &publication->door_scope);
}

tow_status tow_publication_share(struct tow_publication *publication, tow_bytes *door)
{
    pthread_mutex_lock(&publication->door_lock);
    tow_status status = build_door(publication);
    if (status == TOW_OK)
        status = tow_scope_export(publication->door_scope, 0, door);
    pthread_mutex_unlock(&publication->door_lock);
    return status;
}

/* Makes the snapshot and the desk, and leaves the desk's card at the door. */
static tow_status set_up(struct tow_publication *publication, const char *const *dtypes)
{
    struct tow_desk *desk = &publication->desk;
    tow_bytes exhibit = {0};
    tow_status status = tow_snapshot_open(&publication->snapshot, publication->set, dtypes);
    if (status == TOW_OK)
        status = tow_blob_write(publication->snapshot.set, 0, NULL, &exhibit);
    if (status == TOW_OK)
        status = tow_desk_open(desk, publication->set->agent, publication->snapshot.size, &exhibit);
    free(exhibit.data);
    pthread_mutex_lock(&publication->door_lock);
    if (status == TOW_OK && (status = build_door(publication)) == TOW_OK) {
        uint32_t size = (uint32_t)desk->card.size;
        memcpy(mempcpy(publication->door, &size, sizeof(size)), desk->card.data, size);
    }
    pthread_mutex_unlock(&publication->door_lock);
    if (status == TOW_OK)
        return TOW_OK;
    struct tow_fault fault = tow_fault_of(status);
    tow_desk_close(desk); /* nobody has its card, so nobody can hold this up */
    tow_snapshot_close(&publication->snapshot);
    return tow_fault_raise(&fault);
}

/* A wait for a condition, which is tested under the lock. */
struct wish {
    struct tow_publication *publication;
    bool (*is_true)(const struct wish *wish);
    size_t count;
};

static bool has_come_true(void *arg)
{
    const struct wish *wish = arg;
    lock(wish->publication);
    bool is_true = wish->publication->is_closed || wish->is_true(wish);
    unlock(wish->publication);
    return is_true;
}

/* Under the lock. */
static tow_status await(struct wish wish, uint64_t deadline)
{
    struct tow_publication *publication = wish.publication;
    for (uint64_t now; !publication->is_closed && !wish.is_true(&wish);) {
        if ((now = tow_now()) >= deadline)
            return TOW_PENDING;
        unlock(publication);
        tow_wakeup_nap(&publication->wakeup, has_come_true, &wish,
                       tow_min(deadline, now + LOOK_NS));
        lock(publication);
    }
    return check_open(publication);
}

static bool is_unreserved(const struct wish *wish)
{
    return !tow_audience_count(&wish->publication->audience, wish->publication->version).reserving;
}

static bool is_unread(const struct wish *wish)
{
    return !wish->publication->packers;
}

static tow_status replace_version(struct tow_publication *publication, uint64_t coming,
                                  uint64_t deadline)
{
    lock(publication);
    publication->coming = coming;
    tow_status status = await((struct wish){publication, is_unreserved}, deadline);
    if (status != TOW_OK) {
        publication->coming = 0;
        unlock(publication);
        return status;
    }
    uint64_t base = publication->version;
    publication->version = 0;
    status = await((struct wish){publication, is_unread}, TOW_NEVER);
    unlock(publication);
    publication->set->is_published = true;
    if (status == TOW_OK)
        status = tow_snapshot_refresh(&publication->snapshot, publication->set, base);
    lock(publication);
    publication->coming = 0;
    if (status == TOW_OK)
        publication->latest = publication->version = coming;
    unlock(publication);
    return status;
}

static tow_status await_stream(tow_tensors *set, void *stream)
{
    struct tow_tray tray = {set};
    struct tow_fault fault = tow_fault_of(tow_tray_await(&tray, stream));
    tow_slots_memory_destroy(&tray.memory);
    return tow_fault_raise(&fault);
}

static tow_status prepare(struct tow_publication *publication, const tow_publish_options *options,
                          uint64_t coming)
{
    tow_tensors *set = publication->set;
    lock(publication);
    tow_status status = check_open(publication);
    unlock(publication);
    if (status == TOW_OK && coming <= publication->latest)
        status = tow_fail(TOW_ERR_INVALID, "version %lu cannot be published after version %lu",
                          coming, publication->latest);
    for (uint32_t i = 0; status == TOW_OK && i < set->catalog.count; i++)
        status = tow_set_check_current(set, i);
    if (status == TOW_OK && options->waits_for_stream)
        status = await_stream(set, options->stream);
    if (status != TOW_OK || (status = tow_hash_check()) != TOW_OK)
        return status;
    if (!publication->snapshot.set)
        return set_up(publication, options->dtypes);
    /* This fails if the agent has been closed. */
    tow_prepared *nothing = NULL;
    status = tow_scope_prepare(set->scope, TOW_MEM_HOST, NULL, 0, &nothing);
    tow_prepared_release(nothing);
    return status == TOW_OK
               ? tow_snapshot_check_dtypes(&publication->snapshot, set, options->dtypes)
               : status;
}

tow_status tow_publication_publish(struct tow_publication *publication,
                                   const tow_publish_options *options, uint64_t *version)
{
    pthread_mutex_lock(&publication->publishing);
    uint64_t coming = options->version ? options->version : publication->latest + 1;
    tow_status status = prepare(publication, options, coming);
    if (status == TOW_OK)
        status = replace_version(publication, coming,
                                 options->timeout_ms ? tow_now() + options->timeout_ms * TOW_MS
                                                     : TOW_NEVER);
    pthread_mutex_unlock(&publication->publishing);
    if (status == TOW_OK && version)
        *version = coming;
    return status;
}

static bool have_finished(const struct wish *wish)
{
    struct tow_headcount count =
        tow_audience_count(&wish->publication->audience, wish->publication->latest);
    return !count.pulling && count.having >= wish->count;
}

tow_status tow_publication_wait_readers(struct tow_publication *publication, size_t count,
                                        uint64_t deadline, size_t *having)
{
    lock(publication);
    tow_status status = check_open(publication);
    if (status == TOW_OK && !publication->latest)
        status = tow_fail(TOW_ERR_INVALID, "the tensors have not been published");
    if (status == TOW_OK)
        status = await((struct wish){publication, have_finished, count}, deadline);
    *having = tow_audience_count(&publication->audience, publication->latest).having;
    unlock(publication);
    return status;
}

tow_status tow_publication_close(struct tow_publication *publication)
{
    lock(publication);
    publication->is_closed = true;
    unlock(publication);
    tow_wakeup_raise(&publication->wakeup);
    pthread_mutex_lock(&publication->publishing);
    pthread_mutex_lock(&publication->door_lock);
    struct tow_fault first = tow_fault_of(tow_give_up_scope(&publication->door_scope));
    if (!publication->door_scope) {
        free(publication->door);
        publication->door = NULL;
    }
    pthread_mutex_unlock(&publication->door_lock);
    tow_fault_keep(&first, tow_desk_close(&publication->desk)); /* which then answers no more */
    tow_fault_keep(&first, tow_snapshot_close(&publication->snapshot));
    lock(publication);
    tow_audience_destroy(&publication->audience);
    unlock(publication);
    pthread_mutex_unlock(&publication->publishing);
    return tow_fault_raise(&first);
}
