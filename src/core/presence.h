/* Whether a peer is there: probes, and the departures of watched peers. A probe is an empty batch
 * of notifications, which the peer's workers answer. */
#ifndef TOW_CORE_PRESENCE_H
#define TOW_CORE_PRESENCE_H

#include "core/peer.h"

void tow_presence_init(struct tow_peer *peer);

/* The peer has been retired. With `report`, that is a departure if it is watched. */
void tow_presence_end(struct tow_peer *peer, bool report);

void tow_departures_destroy(struct tow_agent *agent);

#endif
