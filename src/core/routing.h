/* Which routes an agent has, which reach a peer, and which a request takes. */
#ifndef TOW_CORE_ROUTING_H
#define TOW_CORE_ROUTING_H

#include "core/peer.h"

enum {
    TOW_NO_ROUTE = -1
};

/* Opens the backends of the permitted routes. One that cannot start is off, with a reason, unless
 * it was asked for by name. */
tow_status tow_routes_open(struct tow_agent *agent, const char *wanted);

/* Fails while the routes are "none". */
tow_status tow_routes_check_open(const struct tow_agent *agent);

void tow_routes_close(struct tow_agent *agent);

/* Makes a new peer's endpoints and paths. */
tow_status tow_routes_attach(struct tow_peer *peer, const struct tow_reader *addresses);

/* Under the agent's load_lock. Passes on the addresses in further metadata of a peer, and makes the
 * paths that only those allow. */
tow_status tow_routes_readdress(struct tow_peer *peer, const struct tow_reader *addresses);

/* The routes that have no objection to any remote region of the plan. */
uint32_t tow_routes_suiting(const struct tow_peer *peer, const struct tow_plan *plan);

/* The rest run under the peer's lock. */

/* Picks one of `candidates`, or TOW_NO_ROUTE. With `commit` the choice counts as taken. */
int tow_route_choose(struct tow_peer *peer, uint32_t candidates, const struct tow_plan *plan,
                     tow_direction direction, bool commit);

void tow_route_turn_off(struct tow_peer *peer, int route, const char *reason);

/* Sets the last error to why `route` cannot carry the plan and returns false, or returns true. */
bool tow_route_can_carry(const struct tow_peer *peer, int route, const struct tow_plan *plan);

/* TOW_ERR_NO_ROUTE, with each route's reason. `plan` may be NULL. */
tow_status tow_routes_fail(const struct tow_peer *peer, const struct tow_plan *plan);

#endif
