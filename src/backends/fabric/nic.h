/* A NIC is one of libfabric's domains. It is a context of the engine's, with two workers. */
#pragma once

#include "backends/fabric/library.h"
#include "engines/rma/nics.h"

struct tow_fabric_nic {
    struct tow_rma_context context;
    struct tow_rma_nic base;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    const struct tow_spot *spot;
    bool reaches_gpu; /* as its outlets do */
    bool imitates;    /* the provider carries out puts or gets with the CPU */

    struct tow_rma_worker follower; /* the target's worker, on any NIC but the first */
    struct tow_rma_initiator initiator;
};

static inline struct tow_fabric_nic *tow_fabric_nic_of(struct tow_rma_context *context)
{
    return TOW_CONTAINER(context, struct tow_fabric_nic, context);
}

static inline bool tow_fabric_is_efa(const struct tow_fabric_nic *nic)
{
    return nic->info->addr_format == FI_ADDR_EFA;
}

/* Whether the provider needs the local bytes of a request to be registered. */
static inline bool tow_fabric_needs_descriptors(const struct tow_fabric_nic *nic)
{
    return nic->info->domain_attr->mr_mode & FI_MR_LOCAL;
}

/* What a request shows for local bytes that have this registration. */
static inline void *tow_fabric_descriptor(const struct tow_fabric_nic *nic, struct fid_mr *memory)
{
    return tow_fabric_needs_descriptors(nic) ? fi_mr_desc(memory) : NULL;
}

/* What to register. */
struct tow_fabric_range {
    uint64_t address, size;
    uint64_t rights; /* as libfabric's flags of access */
    bool is_on_gpu;
    int gpu;
    int dmabuf; /* of the whole pages that hold GPU memory; -1 to register that by its address */
};

/* Registers memory with a NIC. `*memory` is NULL if that fails. */
tow_status tow_fabric_register(struct tow_fabric_nic *nic, const struct tow_fabric_range *range,
                               struct fid_mr **memory);
