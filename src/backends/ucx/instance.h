/* The ucx backend's state for one agent. */
#pragma once

#include "backends/ucx/nics.h"

struct tow_ucx {
    struct tow_ucx_target target; /* must come first, for the hooks of target.h and engines/rma */
    struct tow_ucx_context context;
    struct tow_ucx_nics nics;
    atomic_bool warned_of_region, warned_of_staging, warned_of_mode;
    atomic_uint endpoints_made; /* spreads the peers' first rails over the initiators */
    unsigned initiator_count;
    struct tow_ucx_initiator initiators[]; /* of the main context */
};
