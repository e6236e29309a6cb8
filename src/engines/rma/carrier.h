/* The carrier of ops to one far end. It has a rail for each initiator that may serve them. */
#pragma once

#include "engines/rma/initiator.h"
#include "schedule/link.h"

struct tow_rma_carrier {
    struct tow_carrier base;
    struct tow_link link;                       /* if a striper has it */
    uint64_t cuts;                              /* how often that striper has cut it */
    void (*complete_errand)(struct tow_op *op); /* that striper's, while the errand is out */
    unsigned rail_count;
    struct tow_rma_rail rails[];
};

/* Gives a carrier from malloc, or NULL. The caller adds each rail to an initiator. */
struct tow_rma_carrier *tow_rma_carrier_create(unsigned rail_count);

/* Has every rail look at what has changed in its peer or its far end. */
void tow_rma_carrier_tell(struct tow_rma_carrier *carrier);

/* Serves a striper's cut(). */
uint64_t tow_rma_carrier_cut(struct tow_rma_carrier *carrier);
