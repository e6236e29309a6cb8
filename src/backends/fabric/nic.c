#include "backends/fabric/nic.h"

#include "base/os.h"

#include <unistd.h>

/* Headers before 1.20 have neither the flag nor the struct, which takes the place of an iovec. */
#define DMABUF_FLAG (UINT64_C(1) << 40)
struct dmabuf {
    int fd;
    uint64_t offset;
    size_t size;
    void *base;
};
#ifdef FI_MR_DMABUF
_Static_assert(DMABUF_FLAG == FI_MR_DMABUF &&
                   sizeof(struct dmabuf) == sizeof(struct fi_mr_dmabuf) &&
                   offsetof(struct dmabuf, size) == offsetof(struct fi_mr_dmabuf, len),
               "a dmabuf is described as libfabric has it");
#endif

/* Where the provider leaves keys to Towline, they are all that keeps strangers out of memory. */
static tow_status choose_key(const struct fi_domain_attr *domain, uint64_t *key)
{
    if (domain->mr_mode & FI_MR_PROV_KEY)
        return TOW_OK;
    tow_status status = tow_random(key, tow_min(sizeof(*key), domain->mr_key_size));
    *key >>= 1; /* all ones would mean that there is no key */
    return status;
}

static tow_status enrol(struct tow_fabric_memory *memory)
{
    const struct tow_fabric_range *range = &memory->range;
    uint64_t offset = range->address % (uint64_t)getpagesize();
    const struct iovec iov = {tow_pointer(range->address), range->size};
    const struct dmabuf dmabuf = {range->dmabuf, offset, range->size,
                                  tow_pointer(range->address - offset)};
    bool is_dmabuf = range->is_on_gpu && range->dmabuf >= 0;
    struct {
        struct fi_mr_attr attr;
        char spare[TOW_FABRIC_SPARE];
    } whole = {{.mr_iov = is_dmabuf ? (const void *)&dmabuf : &iov,
                .iov_count = 1,
                .access = range->rights,
                .requested_key = memory->key,
                .iface = range->is_on_gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM,
                .device.cuda = range->gpu}};
    struct fid_mr *mr;
    tow_status status = tow_fabric_check(
        fi_mr_regattr(memory->nic->domain, &whole.attr, is_dmabuf ? DMABUF_FLAG : 0, &mr),
        "fi_mr_regattr");
    memory->mr = status == TOW_OK ? mr : NULL;
    return status;
}

/* Only a renewable domain needs the lock, and the others take long to register. */
static void lock(struct tow_fabric_nic *nic)
{
    if (tow_fabric_is_renewable(nic))
        pthread_mutex_lock(&nic->lock);
}

static void unlock(struct tow_fabric_nic *nic)
{
    if (tow_fabric_is_renewable(nic))
        pthread_mutex_unlock(&nic->lock);
}

tow_status tow_fabric_register(struct tow_fabric_nic *nic, const struct tow_fabric_range *range,
                               struct tow_fabric_memory **out)
{
    struct tow_fabric_memory *memory = *out = malloc(sizeof(*memory));
    if (!memory)
        return tow_fail_memory();
    *memory = (struct tow_fabric_memory){.nic = nic, .range = *range};
    tow_status status = choose_key(nic->info->domain_attr, &memory->key);
    lock(nic);
    if (status == TOW_OK && (status = enrol(memory)) == TOW_OK) {
        memory->key = fi_mr_key(memory->mr);
        memory->descriptor = tow_fabric_needs_descriptors(nic) ? fi_mr_desc(memory->mr) : NULL;
        if (tow_fabric_is_renewable(nic))
            tow_chain_append(&nic->memories, &memory->node);
    } else {
        free(memory);
        *out = NULL;
    }
    unlock(nic);
    return status;
}

void tow_fabric_deregister(struct tow_fabric_memory *memory)
{
    if (!memory)
        return;
    lock(memory->nic);
    if (tow_fabric_is_renewable(memory->nic))
        tow_chain_remove(&memory->node);
    tow_fabric_close(memory->mr);
    unlock(memory->nic);
    free(memory);
}

tow_status tow_fabric_domain_open(struct tow_fabric_nic *nic, struct fid_domain **out)
{
    struct fid_domain *domain;
    tow_status status =
        tow_fabric_check(fi_domain(nic->fabric, nic->info, &domain, NULL), "fi_domain");
    *out = status == TOW_OK ? domain : NULL;
    return status;
}

tow_status tow_fabric_domain_adopt(struct tow_fabric_nic *nic, struct fid_domain *domain)
{
    struct tow_fault fault = {0};
    lock(nic);
    struct fid_domain *former = nic->domain;
    nic->domain = domain;
    tow_chain_each (at, &nic->memories) {
        struct tow_fabric_memory *memory = TOW_CONTAINER(at, struct tow_fabric_memory, node);
        tow_fabric_close(memory->mr);
        tow_fault_keep(&fault, enrol(memory));
    }
    unlock(nic);
    tow_fabric_close(former);
    return tow_fault_raise(&fault);
}
