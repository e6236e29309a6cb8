/* The links to a peer that lists NICs in its metadata. Link 0 is the backend's own choice. Each
 * further link is one rail, from a local NIC's initiator to a remote NIC. */
#pragma once

#include "engines/rma/carrier.h"
#include "engines/rma/nics.h"
#include "engines/rma/relay.h"
#include "schedule/striper.h"

/* The local and the remote NICs that are nearest to a transfer's memory, by side. */
struct tow_rma_wish {
    uint32_t sets[2];
};

struct tow_rma_links {
    struct tow_striper striper;
    struct tow_rma_relay relay;
    struct tow_ref *owner;
    const struct tow_rma_core *core;
    const struct tow_rma_nics *nics;

    /* The peer's NICs. */
    unsigned far_count;
    struct tow_rma_card cards[TOW_RMA_NICS_MAX];
    struct tow_rma_far_end far_ends[TOW_RMA_NICS_MAX];

    struct tow_rma_pairing pairing; /* pair n is link n + 1; only surveys change it */

    /* Under the striper's lock: the sets that transfers have wanted links between. */
    struct tow_rma_wish wishes[TOW_LINKS_MAX];
    unsigned wish_count;
};

/* Sets up zeroed links, except for their `far_ends`, and tells `peer` of them. They live inside
 * `owner`, as does `first`, which becomes link 0. They must be destroyed even if this fails. */
tow_status tow_rma_links_init(struct tow_rma_links *links, struct tow_ref *owner,
                              const struct tow_rma_nics *nics, const struct tow_rma_lineup *lineup,
                              struct tow_rma_carrier *first, struct tow_rma_peer *peer,
                              const char *name);

/* As tow_rma_carrier_tell(), for each link but link 0. */
void tow_rma_links_tell(struct tow_rma_links *links);

/* Frees each link but link 0. */
void tow_rma_links_destroy(struct tow_rma_links *links);
