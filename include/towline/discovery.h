/* Getting metadata from one agent to another: through NIXL's socket protocol, or through a store,
 * which is etcd or torch's TCPStore. Every call is thread-safe, and none but load, flush and
 * destroy waits for the network: the others queue their work, in order for each destination. A
 * failure is logged and reported by flush. */
#ifndef TOWLINE_DISCOVERY_H
#define TOWLINE_DISCOVERY_H

#include "towline/peer.h"

#define TOW_LISTENER_PORT 8888

typedef struct tow_discovery tow_discovery;

/* `agent` must outlive the result. `settings` may be NULL; docs/discovery.md lists them. With
 * "listen" it serves the agent's metadata, and loads and invalidates peers as clients ask. Without
 * a cluster key, a port alone is served on loopback unless "bind" names addresses. The store is
 * etcd if "etcd_endpoints" or NIXL_ETCD_ENDPOINTS is set, and a TCPStore if "tcpstore_endpoint" or
 * NIXL_TCPSTORE_ENDPOINT is. Both keys, or both variables with neither key, give TOW_ERR_INVALID.
 * It costs no thread until it needs one. If the agent has a cluster key, it deals only with holders
 * of that key, and what it is asked to do with anyone else fails with TOW_ERR_DENIED. */
TOW_API tow_status tow_discovery_create(tow_agent *agent, const tow_setting *settings,
                                        tow_discovery **discovery);

/* Frees the listener's port, gives queued sends a few seconds, and removes the agent's keys from
 * the store. In a forked child it does nothing, and the calls that return a status give
 * TOW_ERR_CLOSED. */
TOW_API void tow_discovery_destroy(tow_discovery *discovery);

/* The listener's port, or 0 if there is none. */
TOW_API uint16_t tow_discovery_port(const tow_discovery *discovery);

/* Gives a blob to the listener at `address`: "host", "host:port", "::1" or "[::1]:port". The blob
 * is copied, and NULL is the agent's full metadata. The protocol confirms nothing, so the send is
 * done when the listener's host has the bytes, which may be before the listener has loaded them. */
TOW_API tow_status tow_discovery_send(tow_discovery *discovery, const char *address,
                                      const tow_bytes *blob);

/* Asks the listener at `address` for its agent's metadata, and loads it. */
TOW_API tow_status tow_discovery_fetch(tow_discovery *discovery, const char *address);

/* As tow_discovery_fetch(), but it waits, and returns its own outcome, which is neither logged nor
 * reported by flush. `name` is NULL, or has room for TOW_NAME_MAX + 1 bytes and gets the peer's. */
TOW_API tow_status tow_discovery_load(tow_discovery *discovery, const char *address, char *name);

/* Tells the listener to forget this incarnation of the agent. It is done when a send would be. */
TOW_API tow_status tow_discovery_withdraw(tow_discovery *discovery, const char *address);

/* Puts a blob in the store under `label`, for as long as `discovery` lives, across restarts of the
 * store. A NULL `label` is "metadata". This and the next two give TOW_ERR_UNSUPPORTED if no store
 * is set. If etcd refuses the user, flush reports TOW_ERR_DENIED. */
TOW_API tow_status tow_discovery_publish(tow_discovery *discovery, const char *label,
                                         const tow_bytes *blob);

/* Waits for a peer's key to appear, and loads it. With etcd it then follows the peer: it drops that
 * incarnation when it unpublishes, or when its keys have gone and it does not answer a ping. Keys
 * that return, or that a restarted peer replaces, are loaded again. */
TOW_API tow_status tow_discovery_lookup(tow_discovery *discovery, const char *peer,
                                        const char *label);

/* Removes all that the agent has published. */
TOW_API tow_status tow_discovery_unpublish(tow_discovery *discovery);

/* Waits until everything queued is done. Returns TOW_PENDING if the time runs out, or else the
 * first failure since the last call. */
TOW_API tow_status tow_discovery_flush(tow_discovery *discovery, int timeout_ms);

#endif
