/* Chooses one of libfabric's providers, and lists its NICs. */
#pragma once

#include "backends/fabric/library.h"
#include "engines/rma/lineup.h"

struct tow_fabric_provider {
    struct fi_info *all;                    /* the owner frees it with freeinfo() */
    struct fi_info *nics[TOW_RMA_NICS_MAX]; /* among `all` */
    unsigned count;
    const char *name; /* as libfabric spells it, such as verbs;ofi_rxm */
    bool is_rdma;
};

/* Fills in a zeroed provider: efa, or else verbs, or else tcp if FI_PROVIDER names it. With
 * `only_efa` no other will do. `bind` is the setting that limits tcp's addresses, or NULL. */
tow_status tow_fabric_provider_find(struct tow_fabric_provider *provider, bool only_efa,
                                    const char *bind);

/* Fills in the zeroed card of one of its NICs. Returns whether the system knows that name. */
bool tow_fabric_describe(const struct tow_fabric_provider *provider, const struct fi_info *nic,
                         struct tow_rma_card *card);
