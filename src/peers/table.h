/* The peers of one agent, by name.
 *
 * A peer that loses its name is retired: it takes no new request. It stays connected until its
 * queued notifications have gone and its abandoned WRITEs have landed. */
#pragma once

#include "memory/registry.h"
#include "peers/peer.h"

enum {
    TOW_PEER_BUCKETS = 1024
};

struct tow_peers {
    /* The agent sets these before it calls tow_peers_init(). */
    struct tow_lifetime *lifetime;
    struct tow_services *services;
    struct tow_registry *registry;
    const struct tow_routes *routes;
    void (*disconnected)(void *arg, struct tow_peer *peer); /* called under the peer's lock */
    void *arg;

    struct tow_peers_shared shared;
    struct tow_peer *self;
    pthread_mutex_t load_lock; /* held for a load, an invalidation, and the opening of routes */
    pthread_mutex_t lock;      /* taken before any peer's */
    uint64_t made;
    struct tow_peer *named[TOW_PEER_BUCKETS];
    struct tow_chain all;           /* connected peers, named or not; holds a reference to each */
    struct tow_ranges incarnations; /* the same peers, to find one that may be revived */
    struct tow_counts departed;     /* the counts of peers that have been disconnected */
    struct tow_tallies tallies;
};

void tow_peers_init(struct tow_peers *peers);
void tow_peers_destroy(struct tow_peers *peers);

/* Makes a peer that has no name in the table yet, and gives the caller no reference. `addresses`
 * holds one reader for each backend id, or is NULL for the agent itself. */
tow_status tow_peer_create(struct tow_peers *peers, const struct tow_identity *identity,
                           const struct tow_reader *addresses, struct tow_peer **peer);

/* Empties and reopens a retired peer of this identity that is still connected, or returns NULL.
 * New connections could overtake the notifications and abandoned WRITEs on its old ones. */
struct tow_peer *tow_peer_revive(struct tow_peers *peers, const struct tow_identity *identity);

/* Gives a reference. NULL names the agent itself, as does its own name unless a peer has that. */
tow_status tow_peer_find(struct tow_peers *peers, const char *name, struct tow_peer **peer);

/* Gives `name` to `peer`, or to nobody if that is NULL. Retires the peer that had the name. */
void tow_peer_rename(struct tow_peers *peers, const char *name, struct tow_peer *peer);

/* Gives a reference to the peer of this identity, without giving it a name. An agent must have only
 * one peer for another, or their connections would supersede each other. So this finds the peer if
 * there is one, and a later load names it. `addresses` are as in tow_peer_create(). */
tow_status tow_peers_visit(struct tow_peers *peers, const struct tow_identity *identity,
                           const struct tow_reader *addresses, struct tow_peer **peer);

/* Ends a visit. After the last, a peer that has no name is retired. */
void tow_peers_end_visit(struct tow_peers *peers, struct tow_peer *peer);

/* Retires the peer of this name. If `incarnation` is given, the peer must have it. */
tow_status tow_peers_invalidate(struct tow_peers *peers, const char *name,
                                const uint64_t *incarnation);

/* Calls `visit`, with no lock held, on each connected peer. */
void tow_peers_each(struct tow_peers *peers, void (*visit)(struct tow_peer *, void *), void *arg);

/* Sums the counts of all peers so far, and returns how many other agents are loaded. */
uint64_t tow_peers_count(struct tow_peers *peers, struct tow_counts *sum);

/* Under a peer's lock: adds its active requests to the `sums` of their routes. */
typedef void (*tow_add_active)(struct tow_peer *peer, struct tow_sums *sums);

/* As tow_tallies_put(), with the connected peers shown. */
size_t tow_peers_put_tallies(struct tow_peers *peers, tow_add_active add_active,
                             struct tow_writer *out);

/* Appends a tow_link_metrics for each link to a loaded peer, up to TOW_LINK_METRICS_MAX. Returns
 * their number. */
size_t tow_peers_put_links(struct tow_peers *peers, struct tow_writer *out);

/* From now on, a silent peer gets at most TOW_FAREWELL_SILENCE_NS. */
void tow_peers_wind_down(struct tow_peers *peers);

/* Fails every request, as the agent closes. */
void tow_peers_retire_all(struct tow_peers *peers);

/* Disconnects every peer, after the loop has stopped. */
void tow_peers_drop_all(struct tow_peers *peers);

struct tow_metadata;

/* Loads metadata that has been read. Unless `peer` is NULL, that gets a reference. */
tow_status tow_peers_commit(struct tow_peers *peers, const struct tow_metadata *metadata,
                            struct tow_peer **peer);

/* Serves tow_peer_load(). */
tow_status tow_peers_load(struct tow_peers *peers, const void *blob, size_t size, char *name);
