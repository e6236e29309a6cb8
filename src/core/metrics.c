#include "core/metrics.h"

#include "core/peer.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(TOW_BOUNDS_MAX == TOW_COUNT(((struct tow_bounds *)0)->ns), "these go together");

static void add_histogram(tow_histogram *to, const tow_histogram *from, bool later)
{
    to->sum_ns += from->sum_ns;
    to->last_ns = later ? from->last_ns : to->last_ns;
    for (size_t i = 0; i < TOW_COUNT(to->counts); i++)
        to->counts[i] += from->counts[i];
}

static void add_traffic(tow_traffic *to, const tow_traffic *from)
{
    to->failed += from->failed;
    if (!from->done)
        return;
    bool later = from->last_end_ns > to->last_end_ns;
    to->done += from->done;
    to->bytes += from->bytes;
    to->blocks += from->blocks;
    to->last_bytes = later ? from->last_bytes : to->last_bytes;
    to->last_end_ns = later ? from->last_end_ns : to->last_end_ns;
    add_histogram(&to->post, &from->post, later);
    add_histogram(&to->transfer, &from->transfer, later);
}

void tow_counts_add(struct tow_counts *to, const struct tow_counts *from)
{
    for (size_t i = 0; tow_routes[i]; i++) {
        add_traffic(&to->traffic[i][TOW_READ], &from->traffic[i][TOW_READ]);
        add_traffic(&to->traffic[i][TOW_WRITE], &from->traffic[i][TOW_WRITE]);
    }
}

void tow_volume_add(struct tow_volume *volume, tow_memory type, const struct tow_runs *blocks)
{
    if (tow_is_storage(type))
        return;
    uint64_t bytes = 0;
    for (size_t i = 0; i < blocks->count; i++)
        bytes += blocks->at[i].length * blocks->at[i].count;
    volume->total += bytes;
    volume->last = bytes;
}

struct snapshot {
    tow_metrics metrics;
    tow_route_metrics routes[TOW_ROUTES_MAX];
    struct tow_counts counts;
};

tow_status tow_metrics_take(tow_agent *agent, tow_metrics **out)
{
    if (!agent || !out)
        return tow_fail_null();
    if (tow_agent_inherited(agent))
        return tow_agent_fail_closed(agent);
    struct snapshot *snapshot = calloc(1, sizeof(*snapshot));
    if (!snapshot)
        return tow_fail_memory();
    tow_metrics *metrics = *out = &snapshot->metrics;
    const struct tow_totals *totals = &agent->totals;
    pthread_mutex_lock(&agent->peers_lock);
    snapshot->counts = totals->departed;
    tow_chain_each (link, &agent->peers) {
        struct tow_peer *peer = TOW_CONTAINER(link, struct tow_peer, link);
        pthread_mutex_lock(&peer->lock);
        tow_counts_add(&snapshot->counts, &peer->counts);
        metrics->peers += peer != agent->self && !peer->retired;
        pthread_mutex_unlock(&peer->lock);
    }
    pthread_mutex_unlock(&agent->peers_lock);

    metrics->routes = snapshot->routes;
    for (size_t i = 0; tow_routes[i]; i++, metrics->route_count++) {
        snapshot->routes[i].name = tow_routes[i]->name;
        memcpy(snapshot->routes[i].traffic, snapshot->counts.traffic[i],
               sizeof(snapshot->routes[i].traffic));
    }
    metrics->bound_count = agent->settings.bounds.count;
    memcpy(metrics->bounds_ns, agent->settings.bounds.ns, sizeof(metrics->bounds_ns));
    for (size_t i = 0; i < TOW_STATUS_COUNT; i++)
        metrics->errors[i] = totals->errors[i];
    metrics->registered_bytes = totals->registered.total;
    metrics->last_registered_bytes = totals->registered.last;
    metrics->deregistered_bytes = totals->deregistered.total;
    metrics->last_deregistered_bytes = totals->deregistered.last;
    return TOW_OK;
}

void tow_metrics_free(tow_metrics *metrics)
{
    free(metrics);
}
