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

/* Connects now, instead of at the first request. Blocks for up to the agent's timeout. */
TOW_API tow_status tow_peer_connect(tow_agent *agent, const char *peer);

/* Forgets a peer. Its requests fail; notifications that tow_notify() accepted are still sent. */
TOW_API tow_status tow_peer_invalidate(tow_agent *agent, const char *peer);

/* The same, but TOW_ERR_NOT_FOUND if another incarnation has taken the name. */
TOW_API tow_status tow_peer_invalidate_incarnation(tow_agent *agent, const char *peer,
                                                   uint64_t incarnation);

#endif
