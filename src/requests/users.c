#include "requests/users.h"

#include "requests/request.h"

static const char cause[] = "one of its regions was deregistered";

/* One request's use of one region. It belongs to the request, and holds no reference. */
struct tow_use {
    struct tow_range range;
    bool listed; /* in the index; under `users->lock` */
    tow_request *request;
    struct tow_use *next_of_request;

    /* The deregistration's own, once it has taken the use off the list. */
    struct tow_use *next_stopped;
    uint64_t run;
};

void tow_users_init(struct tow_users *users)
{
    pthread_mutex_init(&users->entering, NULL);
    pthread_mutex_init(&users->lock, NULL);
    tow_chain_init(&users->peers);
}

void tow_users_expect(struct tow_users *users, struct tow_peer *peer)
{
    if (peer->expected)
        return;
    peer->expected = true;
    pthread_mutex_lock(&users->lock);
    tow_chain_append(&users->peers, &peer->expected_node);
    pthread_mutex_unlock(&users->lock);
}

void tow_users_drop_peer(struct tow_users *users, struct tow_peer *peer)
{
    pthread_mutex_lock(&users->lock);
    tow_chain_remove(&peer->expected_node);
    pthread_mutex_unlock(&users->lock);
}

void tow_users_drop_request(struct tow_users *users, tow_request *request)
{
    if (!request->uses)
        return;

    pthread_mutex_lock(&users->lock);
    for (struct tow_use *use = request->uses, *next; use; use = next) {
        next = use->next_of_request;
        if (use->listed)
            tow_ranges_remove(&users->uses, &use->range);
        free(use);
    }
    pthread_mutex_unlock(&users->lock);
}

/* Under the lock. One use of the region by a request whose address is from `first` up to `end`. */
static struct tow_use *find_use(const struct tow_users *users, const struct tow_region *region,
                                uint64_t first, uint64_t end)
{
    struct tow_range *range =
        tow_ranges_first_overlapping(&users->uses, (uintptr_t)region, first, end);
    return range ? TOW_CONTAINER(range, struct tow_use, range) : NULL;
}

static void enter_use(struct tow_users *users, tow_request *request,
                      const struct tow_region *region)
{
    struct tow_range range = {(uintptr_t)region, (uintptr_t)request, (uintptr_t)request + 1};
    pthread_mutex_lock(&users->lock);
    if (!find_use(users, region, range.start, range.end)) {
        struct tow_use *use = malloc(sizeof(*use));
        users->incomplete |= !use;
        if (use) {
            *use = (struct tow_use){range, true, request, request->uses};
            request->uses = use;
            tow_ranges_insert(&users->uses, &use->range);
        }
    }
    pthread_mutex_unlock(&users->lock);
}

static void enter_side(struct tow_users *users, tow_request *request, const struct tow_side *side)
{
    uint32_t pairs = side->region_count > 1 ? request->plan.blocks : request->plan.blocks > 0;
    const struct tow_region *last = NULL;
    size_t run = 0;
    for (uint32_t pair = 0; pair < pairs; pair += tow_side_stay(side, run, pair, pairs)) {
        run = tow_runs_find(side->runs, tow_side_index(side, pair), run);
        bool is_used = side->region_count == 1 || tow_side_needs_region(side, run);
        if (is_used && tow_side_region(side, run) != last)
            enter_use(users, request, last = tow_side_region(side, run));
    }
}

/* Jobs are in the order in which they began, so the new ones are at the end. */
static void enter_new_jobs(struct tow_users *users, struct tow_peer *peer)
{
    tow_peer_lock(peer);
    peer->expected = false;
    for (struct tow_chain *node = peer->schedule.jobs.prev; node != &peer->schedule.jobs;
         node = node->prev) {
        struct tow_job *job = TOW_CONTAINER(node, struct tow_job, node);
        if (!job->is_new)
            break;
        job->is_new = false;
        tow_request *request = job->is_request ? TOW_CONTAINER(job, tow_request, job) : NULL;
        if (!request || request->uses)
            continue;
        enter_side(users, request, &request->plan.local);
        if (!peer->table->remote)
            enter_side(users, request, &request->plan.remote);
    }
    tow_peer_unlock(peer);
}

/* Enters the new requests of each expected peer, and returns false if one may be missing. A peer
 * that posts meanwhile has seen the dead regions already, so the walk stops at a marker that it
 * puts at the list's end. */
static bool enter_all(struct tow_users *users)
{
    struct tow_chain end;
    pthread_mutex_lock(&users->entering);
    pthread_mutex_lock(&users->lock);
    tow_chain_append(&users->peers, &end);
    for (struct tow_chain *node; (node = tow_chain_pop(&users->peers)) != &end;) {
        struct tow_peer *peer = TOW_CONTAINER(node, struct tow_peer, expected_node);
        tow_ref_get(&peer->ref);
        pthread_mutex_unlock(&users->lock);
        enter_new_jobs(users, peer);
        tow_ref_put(&peer->ref);
        pthread_mutex_lock(&users->lock);
    }
    pthread_mutex_unlock(&users->lock);
    bool complete = !users->incomplete;
    pthread_mutex_unlock(&users->entering);
    return complete;
}

/* Takes one use of the region off the list, and gives a reference to its request. */
static struct tow_use *take_use(struct tow_users *users, const struct tow_region *region)
{
    struct tow_use *use;
    pthread_mutex_lock(&users->lock);
    while ((use = find_use(users, region, 0, UINT64_MAX))) {
        tow_ranges_remove(&users->uses, &use->range);
        use->listed = false;
        if (tow_ref_try_get(&use->request->ref))
            break;
    }
    pthread_mutex_unlock(&users->lock);
    return use;
}

static bool uses_dead_region(struct tow_job *job)
{
    if (!job->is_request)
        return false;
    const tow_request *request = TOW_CONTAINER(job, tow_request, job);
    const struct tow_plan *plan = &request->plan;
    return tow_side_find(&plan->local, plan->blocks, tow_region_is_dead, NULL) ||
           (!request->peer->table->remote &&
            tow_side_find(&plan->remote, plan->blocks, tow_region_is_dead, NULL));
}

static void search_peer(struct tow_peer *peer, void *unused)
{
    tow_schedule_abort(&peer->schedule, uses_dead_region, TOW_ERR_NOT_REGISTERED, cause);
}

void tow_users_stop(struct tow_users *users, struct tow_peers *peers,
                    const struct tow_regions *dead)
{
    if (!enter_all(users))
        tow_peers_each(peers, search_peer, NULL);
    struct tow_use *stopped = NULL;
    for (size_t i = 0; i < dead->count; i++) {
        for (struct tow_use *use; (use = take_use(users, dead->at[i])); stopped = use) {
            tow_request *request = use->request;
            use->run = tow_job_stop(&request->peer->schedule, &request->job, TOW_ERR_NOT_REGISTERED,
                                    cause);
            use->next_stopped = stopped;
        }
    }
    while (stopped) {
        tow_request *request = stopped->request;
        tow_job_await(&request->peer->schedule, &request->job, stopped->run);
        stopped = stopped->next_stopped;
        tow_ref_put(&request->ref);
    }
}
