#include "engines/wire/roster.h"

#include "base/patience.h"
#include "engines/wire/wire.h"
#include "schedule/link.h"

/* Each of its seats holds a reference. After the last has left, the timer of linger() holds one. */
struct tow_initiator {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_roster *roster;

    /* Under the roster's lock. */
    struct tow_range entry;
    bool is_listed;
    uint64_t generation;
    uint64_t link_generations[TOW_LINKS_MAX + 1]; /* within `generation`, by link number */
    struct tow_chain seats;
    struct tow_patience lingering;

    /* For each lane, the generation of the first connection seen, or 0. The roster may have known
     * and forgotten the initiator before that, so it cannot tell about earlier batch ids. */
    _Atomic uint64_t known_since[TOW_LANES_MAX];

    /* For each lane, the highest batch id that was delivered, and the highest that was refused. */
    _Atomic uint64_t delivered[TOW_LANES_MAX], refused[TOW_LANES_MAX];
};

/* Under the roster's lock. */
static void unlist(struct tow_initiator *initiator)
{
    if (initiator->is_listed)
        tow_ranges_remove(&initiator->roster->initiators, &initiator->entry);
    initiator->is_listed = false;
}

/* An initiator that is still listed is destroyed only as the loop stops, when nobody joins any
 * more. */
static void destroy(struct tow_ref *ref)
{
    struct tow_initiator *initiator = TOW_CONTAINER(ref, struct tow_initiator, ref);
    pthread_mutex_lock(&initiator->roster->lock);
    unlist(initiator);
    pthread_mutex_unlock(&initiator->roster->lock);
    free(initiator);
}

/* Keeps an initiator that has no connection until any older handshake that it began has run out of
 * time. Such a connection must still be recognised as superseded. */
static enum tow_step linger(struct tow_task *task)
{
    struct tow_initiator *initiator = TOW_CONTAINER(task, struct tow_initiator, task);
    pthread_mutex_lock(&initiator->roster->lock);
    bool idle = tow_chain_empty(&initiator->seats);
    if (idle && tow_patience_spent(&initiator->lingering, tow_now()))
        unlist(initiator);
    uint64_t next =
        idle && initiator->is_listed ? tow_patience_next(&initiator->lingering) : TOW_NEVER;
    pthread_mutex_unlock(&initiator->roster->lock);
    tow_task_wake_at(task, next);
    return TOW_STEP_IDLE;
}

/* Under the roster's lock. The caller gets a reference, or NULL if memory is short. */
static struct tow_initiator *find_or_add(struct tow_roster *roster, const struct tow_hello *hello)
{
    struct tow_range *entry =
        tow_ranges_first_covering(&roster->initiators, hello->initiator, 0, 1);
    if (entry) {
        struct tow_initiator *known = TOW_CONTAINER(entry, struct tow_initiator, entry);
        tow_ref_get(&known->ref);
        return known;
    }
    struct tow_initiator *initiator = calloc(1, sizeof(*initiator));
    if (!initiator)
        return NULL;
    tow_ref_init(&initiator->ref, destroy);
    tow_task_init(&initiator->task, roster->services->loop, &initiator->ref, linger, NULL);
    tow_chain_init(&initiator->seats);
    initiator->roster = roster;
    initiator->entry = (struct tow_range){hello->initiator, 0, 1};
    tow_ranges_insert(&roster->initiators, &initiator->entry);
    initiator->generation = hello->generation;
    initiator->is_listed = true;
    return initiator;
}

static bool is_outdated(const struct tow_seat *seat)
{
    const struct tow_initiator *initiator = seat->initiator;
    return seat->generation < initiator->generation ||
           (seat->link && seat->link_generation < initiator->link_generations[seat->link - 1]);
}

/* Under the roster's lock. A dead link does not carry the initiator's reset, so a striper's old
 * connections are shut here. Copies to GPU memory that the old connections have started must land
 * before a new one writes. */
static void supersede_outdated(struct tow_initiator *initiator)
{
    bool stores_to_gpu = false;
    tow_chain_each (node, &initiator->seats) {
        struct tow_seat *seat = TOW_CONTAINER(node, struct tow_seat, node);
        if (!is_outdated(seat))
            continue;
        pthread_mutex_lock(&seat->write_lock);
        seat->superseded = true;
        if (seat->fd >= 0 && seat->generation == initiator->generation)
            shutdown(seat->fd, SHUT_RDWR);
        pthread_mutex_unlock(&seat->write_lock);
        stores_to_gpu |= seat->stores_to_gpu;
    }
    if (stores_to_gpu)
        tow_gpu()->settle();
}

/* Under the roster's lock. */
static void raise_link(const struct tow_seat *seat, unsigned link, uint64_t generation)
{
    struct tow_initiator *initiator = seat->initiator;
    if (seat->generation != initiator->generation ||
        generation <= initiator->link_generations[link])
        return;
    initiator->link_generations[link] = generation;
    supersede_outdated(initiator);
}

tow_status tow_roster_join(struct tow_roster *roster, const struct tow_hello *hello, int fd,
                           struct tow_seat *seat)
{
    if (hello->link > TOW_LINKS_MAX + 1)
        return tow_fail(TOW_ERR_BAD_DATA, "the hello names no link");
    seat->generation = hello->generation;
    seat->link = hello->link;
    seat->link_generation = hello->link_generation;
    seat->fd = fd;
    pthread_mutex_lock(&roster->lock);
    struct tow_initiator *initiator = seat->initiator = find_or_add(roster, hello);
    if (initiator) {
        if (hello->generation > initiator->generation) {
            initiator->generation = hello->generation;
            memset(initiator->link_generations, 0, sizeof(initiator->link_generations));
            supersede_outdated(initiator);
        }
        if (seat->link)
            raise_link(seat, seat->link - 1u, seat->link_generation);
        if (hello->lane && hello->lane <= TOW_LANES_MAX && !initiator->known_since[hello->lane - 1])
            initiator->known_since[hello->lane - 1] = hello->generation;
        pthread_mutex_init(&seat->write_lock, NULL);
        seat->superseded = is_outdated(seat);
        tow_chain_append(&initiator->seats, &seat->node);
    }
    pthread_mutex_unlock(&roster->lock);
    return initiator ? TOW_OK : tow_fail_memory();
}

void tow_roster_dismiss(struct tow_seat *seat, unsigned link, uint64_t generation)
{
    struct tow_roster *roster = seat->initiator->roster;
    pthread_mutex_lock(&roster->lock);
    raise_link(seat, link, generation);
    pthread_mutex_unlock(&roster->lock);
}

void tow_roster_leave(struct tow_seat *seat)
{
    struct tow_initiator *initiator = seat->initiator;
    struct tow_roster *roster = initiator->roster;
    pthread_mutex_lock(&roster->lock);
    tow_chain_remove(&seat->node);
    initiator->lingering = tow_patience_start(2 * tow_handshake_lasts(roster->services), tow_now());
    pthread_mutex_unlock(&roster->lock);
    pthread_mutex_destroy(&seat->write_lock);
    tow_task_wake(&initiator->task);
    tow_ref_put(&initiator->ref);
}

void tow_roster_note(struct tow_seat *seat, uint64_t batch_id, bool delivered)
{
    struct tow_initiator *initiator = seat->initiator;
    _Atomic uint64_t *highest =
        &(delivered ? initiator->delivered : initiator->refused)[batch_id % TOW_LANES_MAX];
    tow_poke(highest, tow_max(tow_peek(highest), batch_id));
}

/* A lane's batches arrive in the order of their batch ids. */
tow_status tow_roster_recall(const struct tow_seat *seat, uint64_t batch_id)
{
    const struct tow_initiator *initiator = seat->initiator;
    uint64_t known_since = initiator->known_since[batch_id % TOW_LANES_MAX];
    if (!known_since || batch_id / TOW_LANES_MAX < known_since)
        return TOW_ERR_PEER_LOST;
    if (batch_id > tow_peek(&initiator->delivered[batch_id % TOW_LANES_MAX]))
        return TOW_PENDING;
    return batch_id > tow_peek(&initiator->refused[batch_id % TOW_LANES_MAX]) ? TOW_OK
                                                                              : TOW_ERR_PEER_LOST;
}
