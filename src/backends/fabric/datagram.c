#include "backends/fabric/datagram.h"

#include "net/lockable.h"

#include <sys/mman.h>

/* It has pages of its own, since a provider may keep registered pages from the child of a fork. */
struct tow_fabric_slab {
    struct tow_fabric_slab *next;
    struct fid_mr *memory;
    struct tow_fabric_datagram datagrams[32];
};

static tow_status add_slab(struct tow_fabric_buffers *buffers, struct tow_fabric_nic *nic)
{
    struct tow_fabric_slab *slab =
        mmap(NULL, sizeof(*slab), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab == MAP_FAILED)
        return tow_fail_memory();
    const struct tow_fabric_range range = {(uintptr_t)slab, sizeof(*slab), FI_SEND | FI_RECV};
    if (tow_fabric_register(nic, &range, &slab->memory) != TOW_OK) {
        munmap(slab, sizeof(*slab));
        return tow_fail_to_register("libfabric", range.address, range.size, tow_last_error());
    }
    slab->next = buffers->slabs;
    buffers->slabs = slab;
    for (size_t i = 0; i < TOW_COUNT(slab->datagrams); i++) {
        slab->datagrams[i].descriptor = fi_mr_desc(slab->memory);
        tow_chain_append(&buffers->spare, &slab->datagrams[i].node);
    }
    return TOW_OK;
}

/* It takes the one that was used last, which is likely to be in the CPU's cache. */
tow_status tow_fabric_datagram_take(struct tow_fabric_buffers *buffers, struct tow_fabric_nic *nic,
                                    struct tow_fabric_datagram **datagram)
{
    tow_status status = tow_chain_empty(&buffers->spare) ? add_slab(buffers, nic) : TOW_OK;
    if (status != TOW_OK)
        return status;
    *datagram = tow_fabric_datagram_of(buffers->spare.prev);
    tow_chain_remove(&(*datagram)->node);
    return TOW_OK;
}

void tow_fabric_buffers_free(struct tow_fabric_buffers *buffers)
{
    for (struct tow_fabric_slab *slab; (slab = buffers->slabs);) {
        buffers->slabs = slab->next;
        tow_fabric_close(slab->memory);
        munmap(slab, sizeof(*slab));
    }
}
