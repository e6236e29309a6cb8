/* The NICs that an agent's links keep to. The backend fills them in before any key is made. */
#pragma once

#include "engines/rma/initiator.h"

struct tow_rma_nic {
    struct tow_rma_card card;
    const char *device; /* its name for tow_named_nic_is_down(), or NULL if that cannot tell */
    struct tow_rma_initiator *initiator;
};

struct tow_rma_nics {
    struct tow_rma_nic *at[TOW_RMA_NICS_MAX];
    unsigned count;
};

/* Sets up a zeroed pairing of these NICs with a peer's. */
static inline void tow_rma_nics_pair(const struct tow_rma_nics *nics,
                                     const struct tow_rma_lineup *lineup,
                                     struct tow_rma_pairing *pairing)
{
    pairing->counts[TOW_RMA_LOCAL] = nics->count;
    pairing->counts[TOW_RMA_REMOTE] = lineup->count;
    for (unsigned i = 0; i < nics->count; i++)
        pairing->places[TOW_RMA_LOCAL][i] = nics->at[i]->card.place;
    for (unsigned i = 0; i < lineup->count; i++)
        pairing->places[TOW_RMA_REMOTE][i] = lineup->cards[i].place;
}
