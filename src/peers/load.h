/* Loading metadata: making a peer of it, or merging it into the peer that has its name. */
#pragma once

#include "peers/table.h"

/* Serves tow_peer_load(). */
tow_status tow_peers_load(struct tow_peers *peers, const void *blob, size_t size, char *name);
