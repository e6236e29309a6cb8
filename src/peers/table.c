#include "peers/table.h"

#include "peers/presence.h"
#include "peers/recovery.h"
#include "peers/routing.h"

static const char closed_cause[] = "the agent is closed";

static void destroy(struct tow_ref *ref)
{
    struct tow_peer *peer = TOW_CONTAINER(ref, struct tow_peer, ref);
    tow_table_destroy(&peer->own_table);
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (peer->endpoints[id])
            tow_ref_put(&peer->endpoints[id]->ref);
    }
    for (size_t i = 0; i < TOW_ROUTES_MAX; i++) {
        free(peer->route_off[i]);
        free(peer->choices.reasons[i][0]);
        free(peer->choices.reasons[i][1]);
    }
    free((char *)peer->identity.name);
    pthread_mutex_destroy(&peer->schedule.lock);
    tow_ref_put(&peer->lifetime->ref);
    free(peer);
}

/* Does nothing if the peer has been revived, or disconnected already. */
static void disconnect(struct tow_peer *peer, void *unused)
{
    struct tow_peers *peers = TOW_CONTAINER(peer->shared, struct tow_peers, shared);
    pthread_mutex_lock(&peers->lock);
    tow_peer_lock(peer);
    bool due = peer->schedule.retired && tow_chain_empty(&peer->schedule.jobs) &&
               !tow_chain_empty(&peer->node);
    if (due) {
        tow_chain_remove(&peer->node);
        tow_ranges_remove(&peers->incarnations, &peer->by_incarnation);
        peers->disconnected(peers->arg, peer);
        tow_counts_add(&peers->departed, &peer->counts);
        if (peer->tally) {
            tow_tally_keep(peer->tally, &peer->counts);
            tow_tally_close(peer->tally);
        }
    }
    tow_peer_unlock(peer);
    pthread_mutex_unlock(&peers->lock);
    if (!due)
        return;
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (peer->endpoints[id] && tow_backends[id]->disconnect)
            tow_backends[id]->disconnect(peer->endpoints[id]);
    }
    tow_ref_put(&peer->ref);
}

static void finish(struct tow_schedule *schedule)
{
    disconnect(TOW_CONTAINER(schedule, struct tow_peer, schedule), NULL);
}

static bool is_unsettled(struct tow_schedule *schedule)
{
    const struct tow_peer *peer = TOW_CONTAINER(schedule, struct tow_peer, schedule);
    bool any = false;
    for (size_t i = 0; tow_routes[i]; i++)
        any |= peer->paths[i].data && tow_carrier_unsettled(peer->paths[i].data);
    return any;
}

tow_status tow_peer_create(struct tow_peers *peers, const struct tow_identity *identity,
                           const struct tow_reader *addresses, struct tow_peer **out)
{
    struct tow_peer *peer = calloc(1, sizeof(*peer));
    if (!peer)
        return tow_fail_memory();
    tow_ref_init(&peer->ref, destroy);
    tow_ref_get(&peers->lifetime->ref);
    peer->lifetime = peers->lifetime;
    peer->routes = peers->routes;
    peer->shared = &peers->shared;
    peer->identity = *identity;
    peer->identity.name = strdup(identity->name);
    peer->table = addresses ? &peer->own_table : &peers->registry->table;
    tow_table_init(&peer->own_table, true);
    tow_schedule_init(&peer->schedule, peers->services->loop, &peer->ref);
    peer->schedule.timeout_ns = peers->services->settings->timeout_ns;
    /* Storage keeps its whole timeout to the end, since it may be slow without being gone. */
    peer->schedule.winding_down = addresses ? &peers->shared.unattended.winding_down : NULL;
    peer->schedule.is_unsettled = is_unsettled;
    peer->schedule.finish = finish;
    tow_stream_wait_init(&peer->stream_wait, peers->services, &peer->ref);
    tow_chain_init(&peer->outbox.batches);
    tow_chain_init(&peer->expected_node);
    peer->outbox.job.owner = peer->presence.job.owner = &peer->ref;
    tow_presence_init(peer, peers->services->loop);
    tow_recovery_init(peer);

    tow_status status =
        peer->identity.name ? tow_routes_attach(peer, addresses) : tow_fail_memory();
    if (status != TOW_OK) {
        tow_ref_put(&peer->ref);
        return status;
    }
    if (!addresses) /* the agent itself is sure of a place */
        peer->tally = tow_tally_open(&peers->tallies, identity->name);
    pthread_mutex_lock(&peers->lock);
    peer->number = ++peers->made;
    tow_chain_append(&peers->all, &peer->node);
    peer->by_incarnation =
        (struct tow_range){identity->incarnation, peer->number, peer->number + 1};
    tow_ranges_insert(&peers->incarnations, &peer->by_incarnation);
    pthread_mutex_unlock(&peers->lock);
    *out = peer;
    return TOW_OK;
}

static bool has_path(const struct tow_peer *peer)
{
    bool any = false;
    for (size_t i = 0; tow_routes[i]; i++)
        any |= peer->paths[i].data || peer->paths[i].messenger;
    return any;
}

static bool can_revive(struct tow_range *range, void *arg)
{
    const struct tow_peer *peer = TOW_CONTAINER(range, struct tow_peer, by_incarnation);
    const struct tow_identity *identity = arg;
    return (has_path(peer) || peer->visitors) && strcmp(peer->identity.name, identity->name) == 0 &&
           (peer->identity.is_scoped != identity->is_scoped ||
            memcmp(peer->identity.secret, identity->secret, sizeof(identity->secret)) == 0);
}

struct tow_peer *tow_peer_revive(struct tow_peers *peers, const struct tow_identity *identity)
{
    pthread_mutex_lock(&peers->lock);
    struct tow_range *found = tow_ranges_overlapping(&peers->incarnations, identity->incarnation, 0,
                                                     UINT64_MAX, can_revive, (void *)identity);
    struct tow_peer *peer = found ? TOW_CONTAINER(found, struct tow_peer, by_incarnation) : NULL;
    if (peer) {
        tow_peer_lock(peer);
        peer->schedule.retired = NULL;
        peer->revivals++;
        tow_peer_unlock(peer);
    }
    pthread_mutex_unlock(&peers->lock);
    if (peer) {
        pthread_rwlock_wrlock(&peer->table->lock);
        tow_table_clear(peer->table);
        peer->known_serial = peer->known_deaths = 0;
        pthread_rwlock_unlock(&peer->table->lock);
    }
    return peer;
}

static struct tow_peer **slot_of(struct tow_peers *peers, const char *name)
{
    struct tow_peer **slot = &peers->named[tow_crc32c(0, name, strlen(name)) % TOW_PEER_BUCKETS];
    while (*slot && strcmp((*slot)->identity.name, name) != 0)
        slot = &(*slot)->next_named;
    return slot;
}

tow_status tow_peer_find(struct tow_peers *peers, const char *name, struct tow_peer **out)
{
    struct tow_peer *peer = NULL;
    if (name) {
        pthread_mutex_lock(&peers->lock);
        peer = *slot_of(peers, name);
        if (peer)
            tow_ref_get(&peer->ref);
        pthread_mutex_unlock(&peers->lock);
    }
    if (!peer && name && strcmp(name, peers->lifetime->name) != 0)
        return tow_fail(TOW_ERR_NOT_FOUND, "no metadata is loaded for peer \"%s\"", name);
    if (!peer) {
        peer = peers->self;
        tow_ref_get(&peer->ref);
    }
    *out = peer;
    return TOW_OK;
}

/* Queued notifications are still sent. */
static bool ends_with_peer(struct tow_job *job)
{
    return job->is_request || job->op.is_probe;
}

static void retire(struct tow_peer *peer, void *cause)
{
    tow_peer_lock(peer);
    peer->schedule.retired = cause;
    peer->schedule.retired_at = tow_now();
    tow_status status = tow_peer_check_open(peer);
    tow_peer_unlock(peer);
    tow_schedule_abort(&peer->schedule, ends_with_peer, status, cause);
    tow_presence_end(peer, cause != closed_cause);
    tow_task_wake(&peer->schedule.watchdog);
}

void tow_peer_rename(struct tow_peers *peers, const char *name, struct tow_peer *peer)
{
    pthread_mutex_lock(&peers->lock);
    struct tow_peer **slot = slot_of(peers, name), *old = *slot;
    if (old) {
        tow_ref_get(&old->ref);
        *slot = old->next_named;
    }
    if (peer) {
        peer->next_named = *slot;
        *slot = peer;
    }
    pthread_mutex_unlock(&peers->lock);
    if (!old)
        return;
    retire(old, peer ? "another agent has taken its name" : "its metadata was invalidated");
    tow_ref_put(&old->ref);
}

void tow_peers_each(struct tow_peers *peers, void (*visit)(struct tow_peer *, void *), void *arg)
{
    /* Peers are in order of creation, so their numbers mark the place while the lock is let go. */
    pthread_mutex_lock(&peers->lock);
    struct tow_chain *node = peers->all.next;
    while (node != &peers->all) {
        struct tow_peer *peer = TOW_CONTAINER(node, struct tow_peer, node);
        uint64_t number = peer->number;
        tow_ref_get(&peer->ref);
        pthread_mutex_unlock(&peers->lock);
        visit(peer, arg);
        pthread_mutex_lock(&peers->lock);
        node = tow_chain_empty(node) ? peers->all.next : node->next;
        while (node != &peers->all && TOW_CONTAINER(node, struct tow_peer, node)->number <= number)
            node = node->next;
        tow_ref_put(&peer->ref);
    }
    pthread_mutex_unlock(&peers->lock);
}

void tow_peers_retire_all(struct tow_peers *peers)
{
    tow_peers_each(peers, retire, (void *)closed_cause);
}

void tow_peers_drop_all(struct tow_peers *peers)
{
    tow_peers_each(peers, disconnect, NULL);
}

static bool has_name(struct tow_peers *peers, const char *name, const uint64_t *incarnation)
{
    pthread_mutex_lock(&peers->lock);
    const struct tow_peer *peer = *slot_of(peers, name);
    bool has = peer && (!incarnation || peer->identity.incarnation == *incarnation);
    pthread_mutex_unlock(&peers->lock);
    return has;
}

static bool is_active(struct tow_range *range, void *unused)
{
    struct tow_peer *peer = TOW_CONTAINER(range, struct tow_peer, by_incarnation);
    tow_peer_lock(peer);
    bool active = !peer->schedule.retired;
    tow_peer_unlock(peer);
    return active;
}

tow_status tow_peers_visit(struct tow_peers *peers, const struct tow_identity *identity,
                           const struct tow_reader *addresses, struct tow_peer **out)
{
    pthread_mutex_lock(&peers->load_lock);
    pthread_mutex_lock(&peers->lock);
    struct tow_range *found = tow_ranges_overlapping(&peers->incarnations, identity->incarnation, 0,
                                                     UINT64_MAX, is_active, NULL);
    pthread_mutex_unlock(&peers->lock);
    struct tow_peer *peer = found ? TOW_CONTAINER(found, struct tow_peer, by_incarnation)
                                  : tow_peer_revive(peers, identity);
    tow_status status = peer ? TOW_OK : tow_peer_create(peers, identity, addresses, &peer);
    if (status == TOW_OK) {
        peer->visitors++;
        tow_ref_get(&peer->ref);
        *out = peer;
    }
    pthread_mutex_unlock(&peers->load_lock);
    return status;
}

void tow_peers_end_visit(struct tow_peers *peers, struct tow_peer *peer)
{
    pthread_mutex_lock(&peers->load_lock);
    if (!--peer->visitors && peer != peers->self && is_active(&peer->by_incarnation, NULL) &&
        !has_name(peers, peer->identity.name, &peer->identity.incarnation))
        retire(peer, "its scope has been given up");
    pthread_mutex_unlock(&peers->load_lock);
}

tow_status tow_peers_invalidate(struct tow_peers *peers, const char *name,
                                const uint64_t *incarnation)
{
    pthread_mutex_lock(&peers->load_lock);
    bool found = has_name(peers, name, incarnation);
    if (found)
        tow_peer_rename(peers, name, NULL);
    pthread_mutex_unlock(&peers->load_lock);
    return found ? TOW_OK
                 : tow_fail(TOW_ERR_NOT_FOUND, "no metadata is loaded for peer \"%s\"", name);
}

uint64_t tow_peers_count(struct tow_peers *peers, struct tow_counts *sum)
{
    uint64_t loaded = 0;
    pthread_mutex_lock(&peers->lock);
    *sum = peers->departed;
    tow_chain_each (node, &peers->all) {
        struct tow_peer *peer = TOW_CONTAINER(node, struct tow_peer, node);
        tow_peer_lock(peer);
        if (peer->tally) /* or else it has had no request */
            tow_counts_add(sum, &peer->counts);
        loaded += peer != peers->self && !peer->schedule.retired;
        tow_peer_unlock(peer);
    }
    pthread_mutex_unlock(&peers->lock);
    return loaded;
}

size_t tow_peers_put_tallies(struct tow_peers *peers, tow_add_active add_active,
                             struct tow_writer *out)
{
    struct tow_sums sums[TOW_ROUTES_MAX];
    pthread_mutex_lock(&peers->lock);
    tow_chain_each (node, &peers->all) {
        struct tow_peer *peer = TOW_CONTAINER(node, struct tow_peer, node);
        tow_peer_lock(peer);
        if (peer->tally) {
            tow_counts_sum(&peer->counts, sums);
            add_active(peer, sums);
            tow_tally_show(peer->tally, sums);
        }
        tow_peer_unlock(peer);
    }
    size_t count = tow_tallies_put(&peers->tallies, out);
    pthread_mutex_unlock(&peers->lock);
    return count;
}

size_t tow_peers_put_links(struct tow_peers *peers, struct tow_writer *out)
{
    size_t count = 0;
    tow_link_metrics one = {.peer = ""};
    pthread_mutex_lock(&peers->lock);
    tow_chain_each (node, &peers->all) {
        struct tow_peer *peer = TOW_CONTAINER(node, struct tow_peer, node);
        tow_peer_lock(peer);
        for (size_t i = 0; !peer->schedule.retired && count < TOW_LINK_METRICS_MAX &&
                           tow_routes_describe_link(peer, i, &one.link);
             i++, count++) {
            tow_text_copy(one.peer, sizeof(one.peer), peer->identity.name);
            tow_put(out, &one, sizeof(one));
        }
        tow_peer_unlock(peer);
    }
    pthread_mutex_unlock(&peers->lock);
    return count;
}

static void wake_watchdog(struct tow_peer *peer, void *unused)
{
    tow_task_wake(&peer->schedule.watchdog);
}

void tow_peers_wind_down(struct tow_peers *peers)
{
    struct tow_unattended *unattended = &peers->shared.unattended;
    if (!atomic_exchange(&unattended->winding_down, true) && unattended->count)
        tow_peers_each(peers, wake_watchdog, NULL);
}

void tow_peers_init(struct tow_peers *peers)
{
    peers->shared.unattended.wakeup = &peers->lifetime->wakeup;
    pthread_mutex_init(&peers->shared.lock, NULL);
    tow_chain_init(&peers->shared.departures);
    pthread_mutex_init(&peers->load_lock, NULL);
    pthread_mutex_init(&peers->lock, NULL);
    tow_chain_init(&peers->all);
    tow_tallies_init(&peers->tallies);
}

void tow_peers_destroy(struct tow_peers *peers)
{
    for (tow_departure untaken; tow_departures_take(&peers->shared, &untaken);)
        continue;
    tow_tallies_destroy(&peers->tallies);
}
