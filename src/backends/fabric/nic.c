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

tow_status tow_fabric_register(struct tow_fabric_nic *nic, const struct tow_fabric_range *range,
                               struct fid_mr **memory)
{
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
                .iface = range->is_on_gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM,
                .device.cuda = range->gpu}};
    tow_status status = choose_key(nic->info->domain_attr, &whole.attr.requested_key);
    if (status == TOW_OK)
        status = tow_fabric_check(
            fi_mr_regattr(nic->domain, &whole.attr, is_dmabuf ? DMABUF_FLAG : 0, memory),
            "fi_mr_regattr");
    if (status != TOW_OK)
        *memory = NULL;
    return status;
}
