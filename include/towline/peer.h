/* Metadata and peers. Whoever holds an agent's metadata can reach its registered memory. */
#ifndef TOWLINE_PEER_H
#define TOWLINE_PEER_H

#include "towline/list.h"

/* How to reach the agent, and all its memory regions. */
TOW_API tow_status tow_metadata_export(tow_agent *agent, tow_bytes *blob);

enum {
    /* Include how to reach the agent. Without it, a blob loads only on top of an earlier one. */
    TOW_EXPORT_CONNECTION = 1 << 0,
};

/* Only the regions in `regions`, each given as it was registered. NULL or an empty list exports
 * the connection alone. */
TOW_API tow_status tow_metadata_export_partial(tow_agent *agent, const tow_list *regions,
                                               unsigned flags, tow_bytes *blob);

/* Checks a blob and says whose it is. An incarnation tells apart agents of one name. Either result
 * may be NULL; `name` has room for TOW_NAME_MAX + 1 bytes. */
TOW_API tow_status tow_metadata_identify(const void *blob, size_t size, char *name,
                                         uint64_t *incarnation);

/* Loads a peer, or adds to it; a newer full blob also drops regions that have been deregistered.
 * A blob from another agent with a known name replaces the old peer, whose lists and requests then
 * fail. A bad blob changes nothing. `name` is NULL or has room for TOW_NAME_MAX + 1 bytes. */
TOW_API tow_status tow_peer_load(tow_agent *agent, const void *blob, size_t size, char *name);

/* TOW_OK if `peer` is loaded and, unless `list` is NULL, its regions hold all of `list`. */
TOW_API tow_status tow_peer_check(tow_agent *agent, const char *peer, const tow_list *list);

/* Makes a list of the regions of one type that `peer` has, as far as its metadata has been loaded,
 * oldest first. A NULL `peer` is the agent itself. */
TOW_API tow_status tow_peer_regions(tow_agent *agent, const char *peer, tow_memory type,
                                    tow_list **regions);

/* Connects now, instead of at the first request. Blocks for up to the agent's timeout. */
TOW_API tow_status tow_peer_connect(tow_agent *agent, const char *peer);

/* Asks a peer for a sign of life. TOW_OK if it gave one after this call began, and TOW_PENDING if
 * `timeout_ms` ran out first. TOW_ERR_PEER_LOST if it is dead or refuses connections, and
 * TOW_ERR_TIMEOUT if it has been silent for the agent's timeout. */
TOW_API tow_status tow_peer_ping(tow_agent *agent, const char *peer, int timeout_ms);

/* tow_peer_ping() in steps, for a caller that cannot wait in one piece. `*ping` starts as 0. After
 * TOW_PENDING, a call with the same `*ping` goes on waiting for the same answer. If `incarnation`
 * is given and the peer has another, the result is TOW_ERR_NOT_FOUND. */
TOW_API tow_status tow_peer_ping_step(tow_agent *agent, const char *peer,
                                      const uint64_t *incarnation, uint64_t *ping, int timeout_ms);

/* Pings a peer twice a second until that fails, or the peer is replaced or invalidated. That queues
 * one departure and ends the watch. Watching a peer again while it is watched changes nothing. */
TOW_API tow_status tow_peer_watch(tow_agent *agent, const char *peer);

typedef struct tow_departure {
    char peer[TOW_NAME_MAX + 1];
    uint64_t incarnation;
    tow_status status; /* as from the ping; TOW_ERR_NOT_FOUND if it was replaced or invalidated */
    char reason[256];
} tow_departure;

/* Takes the oldest departure. TOW_PENDING if none came in time. A peer that was only silent stays
 * loaded and may wake up, so fence it before reusing memory that it was given. */
TOW_API tow_status tow_departure_take(tow_agent *agent, int timeout_ms, tow_departure *departure);

enum {
    /* Refuse the peer's later requests too, until the next fence without this flag. */
    TOW_FENCE_HOLD = 1 << 0,
};

/* Cuts off the requests that agents named `peer` have posted so far, whether or not their metadata
 * is loaded. On success none of those reads or writes another byte of this agent's memory, and the
 * unfinished ones fail with TOW_ERR_FENCED. So may one that is posted within a message's latency
 * of the fence. Later requests work, and notifications are not affected. If the peer is frozen
 * inside a one-sided copy, this blocks for the agent's timeout and returns TOW_ERR_TIMEOUT: the
 * memory is in use until a repeat succeeds. A NIXL agent cannot be fenced: the call gives
 * TOW_ERR_UNSUPPORTED for one, and for a name that is not loaded while one may be connected. */
TOW_API tow_status tow_peer_fence(tow_agent *agent, const char *peer, unsigned flags);

/* Forgets a peer. Its requests fail; notifications that tow_notify() accepted are still sent. */
TOW_API tow_status tow_peer_invalidate(tow_agent *agent, const char *peer);

/* The same, but TOW_ERR_NOT_FOUND if another incarnation has taken the name. */
TOW_API tow_status tow_peer_invalidate_incarnation(tow_agent *agent, const char *peer,
                                                   uint64_t incarnation);

#endif
