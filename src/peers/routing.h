/* Which routes reach a peer, and which of them a request takes. */
#pragma once

#include "peers/peer.h"

enum {
    TOW_NO_ROUTE = -1
};

/* Makes a new peer's endpoints and paths. */
tow_status tow_routes_attach(struct tow_peer *peer, const struct tow_reader *addresses);

/* Under the peer table's load_lock. Passes on the addresses in further metadata of a peer, and
 * makes the paths that only those allow. */
tow_status tow_routes_readdress(struct tow_peer *peer, const struct tow_reader *addresses);

/* Of these routes, as bits by number, those to the peer that have no objection to its region. */
uint32_t tow_routes_reaching(const struct tow_peer *peer, const struct tow_region *region,
                             uint32_t routes);

/* Bits by route number: the routes that have no objection to any remote region of the plan. Those
 * in `reaching` are known to have none. */
uint32_t tow_routes_suiting(const struct tow_peer *peer, const struct tow_plan *plan,
                            uint32_t reaching);

/* The rest run under the peer's lock. */

/* Whether the route is to carry the plan only if no other can. */
bool tow_route_shuns(const struct tow_peer *peer, int route, const struct tow_plan *plan);

/* Picks one of `candidates`, or TOW_NO_ROUTE. With `commit` the choice counts as taken. */
int tow_route_choose(struct tow_peer *peer, uint32_t candidates, const struct tow_plan *plan,
                     tow_direction direction, bool commit);

/* Stops using a route for this peer. The first time, that is a warning. */
void tow_route_turn_off(struct tow_peer *peer, int route, const char *reason);

/* Uses the route for this peer from now on. */
void tow_route_turn_on(struct tow_peer *peer, int route);

/* Whether the route is for such a peer and for the plan's types of memory, usable or not. */
bool tow_route_is_meant_for(const struct tow_peer *peer, int route, const struct tow_plan *plan);

/* Sets the last error to why `route` cannot carry the plan and returns false, or returns true. */
bool tow_route_can_carry(const struct tow_peer *peer, int route, const struct tow_plan *plan);

/* Describes link number `index` among those of all the peer's routes, or returns false. */
bool tow_routes_describe_link(const struct tow_peer *peer, size_t index, tow_link_info *info);

/* Fails with TOW_ERR_NO_ROUTE and each route's reason. `plan` may be NULL. */
tow_status tow_routes_fail(const struct tow_peer *peer, const struct tow_plan *plan);
