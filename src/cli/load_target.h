/* The tensors that tow load fills: a rank's slice of each in a checkpoint, in fresh host memory. */
#pragma once

#include "towline/towline.h"

struct slicing {
    uint64_t rank, ranks, dimension;
};

/* Starts zeroed. */
struct target {
    tow_tensors *set;
    char *memory;
    size_t size;
};

/* The target must be destroyed even if this fails. */
tow_status target_create(struct target *target, tow_agent *agent, const tow_tensors *checkpoint,
                         const struct slicing *slicing);

void target_destroy(struct target *target);
