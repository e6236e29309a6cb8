/* Whether a peer is there: probes, and the departures of watched peers. A probe is an empty batch
 * of notifications, which the peer's workers answer. */
#pragma once

#include "peers/peer.h"
#include "towline/peer.h"

void tow_presence_init(struct tow_peer *peer, struct tow_loop *loop);

/* Serves tow_peer_ping_step(). */
tow_status tow_presence_ping(struct tow_peer *peer, const uint64_t *incarnation, uint64_t *number,
                             int timeout_ms);

/* Serves tow_peer_watch(). */
tow_status tow_presence_watch(struct tow_peer *peer);

/* The peer has been retired. With `report`, that is a departure if it is watched. */
void tow_presence_end(struct tow_peer *peer, bool report);

/* Takes the oldest departure, or returns false if there is none. */
bool tow_departures_take(struct tow_peers_shared *shared, tow_departure *departure);
