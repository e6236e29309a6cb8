/* A NIC is one of libfabric's domains, with the memory that is registered in it. It is a context of
 * the engine's, with two workers. */
#pragma once

#include "backends/fabric/library.h"
#include "engines/rma/nics.h"

struct tow_fabric_nic {
    struct tow_rma_context context;
    struct tow_rma_nic base;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    pthread_mutex_t lock; /* of `domain` and `memories`, if the domain is renewable */
    struct tow_chain memories;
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

/* Whether its registrations can move to another domain, with the keys that peers have. */
static inline bool tow_fabric_is_renewable(const struct tow_fabric_nic *nic)
{
    return !(nic->info->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_PROV_KEY));
}

/* What to register. */
struct tow_fabric_range {
    uint64_t address, size;
    uint64_t rights; /* as libfabric's flags of access */
    bool is_on_gpu;
    int gpu;
    int dmabuf; /* of the whole pages that hold GPU memory; -1 to register that by its address */
};

/* A registration. */
struct tow_fabric_memory {
    struct tow_chain node;
    struct tow_fabric_nic *nic;
    struct tow_fabric_range range;
    struct fid_mr *mr;
    uint64_t key;
    void *descriptor; /* what a request shows for local bytes in it */
};

tow_status tow_fabric_domain_open(struct tow_fabric_nic *nic, struct fid_domain **domain);

/* Gives a renewable NIC another domain, and closes the former. If that fails, some memory is out of
 * peers' reach until it succeeds. */
tow_status tow_fabric_domain_adopt(struct tow_fabric_nic *nic, struct fid_domain *domain);

/* Registers memory with a NIC. `*memory` is NULL if that fails. */
tow_status tow_fabric_register(struct tow_fabric_nic *nic, const struct tow_fabric_range *range,
                               struct tow_fabric_memory **memory);

/* `memory` may be NULL. */
void tow_fabric_deregister(struct tow_fabric_memory *memory);
