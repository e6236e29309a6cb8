/* The ucx backend's state for one agent. */
#pragma once

#include "backends/ucx/context.h"
#include "backends/ucx/interfaces.h"
#include "engines/rma/instance.h"

struct tow_ucx {
    struct tow_rma rma;             /* must come first; it has no NICs if it is to have no links */
    struct tow_ucx_context context; /* the main one */
    struct tow_ucx_homes homes;     /* of the target's main worker */
    atomic_bool is_known; /* that worker's address has been given out in the form that NIXL reads */
    atomic_bool warned_of_mode;
    unsigned initiator_count;
    struct tow_rma_initiator initiators[]; /* of the main context */
};
