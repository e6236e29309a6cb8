/* Registered memory, and every check of an access to it. */
#include "double.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef FI_MR_DMABUF
#define FI_MR_DMABUF (1ULL << 40)
struct fi_mr_dmabuf {
    int fd;
    uint64_t offset;
    size_t len;
    void *base_addr;
};
#endif

#define ACCESS_THAT_STORES (FI_RECV | FI_READ | FI_REMOTE_WRITE)
#define ACCESS_THAT_LOADS (FI_SEND | FI_WRITE | FI_REMOTE_READ)

/* A descriptor is its region's key under these bits, so a stale descriptor is safe to look up. */
#define DESCRIPTOR_BITS (0xde5cULL << 48)

/* ThreadSanitizer defines these. */
void AnnotateIgnoreWritesBegin(const char *file, int line)
    __attribute__((weak, visibility("default")));
void AnnotateIgnoreWritesEnd(const char *file, int line)
    __attribute__((weak, visibility("default")));

struct region {
    struct item item;
    struct fid_mr fid;
    struct domain *domain;
    uint64_t start, size, access;
    bool on_gpu, unreachable;
    atomic_uint users; /* outstanding operations of this process */
};

static struct item **bucket_of(struct domain *domain, uint64_t key)
{
    return &domain->regions[key % KEY_BUCKETS];
}

static struct region *find(struct domain *domain, uint64_t key)
{
    struct item *item = *bucket_of(domain, key);
    while (item && ((struct region *)item)->fid.key != key)
        item = item->next;
    return (struct region *)item;
}

static bool covers(const struct region *region, uint64_t address, size_t size)
{
    return address >= region->start && size <= region->size &&
           address - region->start <= region->size - size;
}

/* NULL if the range is not wholly GPU memory, as after it is freed. */
static void *gpu_bytes(uint64_t address, size_t size)
{
    void *shadow = gpu_shadow(address, size);
    return shadow == (void *)address ? NULL : shadow;
}

static void *bytes_at(const struct region *region, uint64_t address, size_t size)
{
    return region->on_gpu ? gpu_bytes(address, size) : (void *)address;
}

/* Whether a NIC could pin this host memory. Only the first page's protection is tried, since that
 * makes the page resident. */
static bool can_pin(const struct region *region)
{
    if (gpu_shadow(region->start, 1) != (void *)region->start)
        return false;
    size_t lead = region->start % getpagesize();
    void *page = (void *)(region->start - lead);
    if (msync(page, lead + region->size, MS_ASYNC) != 0)
        return false;
    int advice = region->access & ACCESS_THAT_STORES ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    bool kernel_knows_advice = madvise(page, 0, advice) == 0;
    return !kernel_knows_advice || madvise(page, 1, advice) == 0;
}

/* From version 1.19 on, libfabric reads the member hmem_data, which older headers lack. */
static void check_hmem_data(const struct domain *domain, const struct fi_mr_attr *attr)
{
    if (!(domain->caps & FI_HMEM) || domain->fabric->fid.api_version < FI_VERSION(1, 19))
        return;
    void *hmem_data;
    size_t offset = offsetof(struct fi_mr_attr, device) + sizeof attr->device;
    memcpy(&hmem_data, (const char *)attr + offset, sizeof hmem_data);
    if (hmem_data)
        die("fi_mr_attr.hmem_data, which follows `device` from version 1.19 on, is not NULL");
}

static int check_request(const struct domain *domain, const struct fi_mr_attr *attr, uint64_t flags)
{
    check_hmem_data(domain, attr);
    if (attr->iov_count != 1)
        die("a registration has %zu iovs, not 1", attr->iov_count);
    if (flags & ~(FI_MR_DMABUF | FI_HMEM_DEVICE_ONLY))
        return -FI_EBADFLAGS;
    if (flags & FI_MR_DMABUF && domain->fabric->fid.api_version < FI_VERSION(1, 20))
        return -FI_EBADFLAGS;
    if (!attr->mr_iov || attr->offset || attr->access & ~(ACCESS_THAT_STORES | ACCESS_THAT_LOADS))
        return -FI_EINVAL;
    if (attr->iface == FI_HMEM_SYSTEM)
        return flags & FI_MR_DMABUF ? -FI_EINVAL : 0;
    return attr->iface == FI_HMEM_CUDA && domain->caps & FI_HMEM ? 0 : -FI_ENOSYS;
}

static int locate_dmabuf(struct region *region, const struct fi_mr_dmabuf *dmabuf)
{
    if (number_knob("EFA_DOUBLE_NO_DMABUF", 0))
        return -FI_EOPNOTSUPP;
    if (!gpu_is_dmabuf(dmabuf->fd) || (uint64_t)dmabuf->base_addr % getpagesize())
        return -FI_EINVAL;
    region->start = (uint64_t)dmabuf->base_addr + dmabuf->offset;
    region->size = dmabuf->len;
    return 0;
}

/* Sets the region's range, and checks that it holds the kind of memory that the caller says. */
static int locate(struct region *region, const struct fi_mr_attr *attr, uint64_t flags)
{
    if (flags & FI_MR_DMABUF) {
        int error = locate_dmabuf(region, (const struct fi_mr_dmabuf *)attr->mr_iov);
        if (error)
            return error;
    } else {
        region->start = (uint64_t)attr->mr_iov->iov_base;
        region->size = attr->mr_iov->iov_len;
    }
    if (!region->size || region->start + region->size < region->start)
        return -FI_EINVAL;
    if (region->on_gpu)
        return gpu_bytes(region->start, region->size) ? 0 : -FI_EFAULT;
    return can_pin(region) ? 0 : -FI_EFAULT;
}

/* Keys are random, so that a key of another domain or of a closed region opens nothing. */
static void add(struct domain *domain, struct region *region)
{
    pthread_mutex_lock(&domain->lock);
    do
        region->fid.key = (uint32_t)unique_number();
    while (find(domain, region->fid.key));
    region->fid.mem_desc = (void *)(DESCRIPTOR_BITS | region->fid.key);
    list_append(bucket_of(domain, region->fid.key), &region->item);
    pthread_mutex_unlock(&domain->lock);
}

static int region_close(struct fid *fid)
{
    struct region *region = container_of(fid, struct region, fid.fid);
    struct domain *domain = region->domain;
    pthread_mutex_lock(&domain->lock);
    unsigned users = region->users;
    if (users)
        die("the region at %#" PRIx64 " is closed while %u operations use it", region->start,
            users);
    list_remove(bucket_of(domain, region->fid.key), &region->item);
    pthread_mutex_unlock(&domain->lock);
    gpu_keys[domain->nic] -= region->on_gpu;
    domain->objects--;
    free(region);
    return 0;
}

int region_open(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr)
{
    static struct fi_ops calls = {.size = sizeof calls, .close = region_close};
    struct domain *domain = (struct domain *)fid;
    struct region *region = allocate(sizeof *region);
    region->fid.fid = (struct fid){FI_CLASS_MR, attr->context, &calls};
    region->domain = domain;
    region->access = attr->access;
    region->on_gpu = attr->iface == FI_HMEM_CUDA;
    region->unreachable = region->on_gpu && number_knob("EFA_DOUBLE_NO_P2P", 0);
    int error = check_request(domain, attr, flags) ?: locate(region, attr, flags);
    if (error) {
        free(region);
        return error;
    }
    add(domain, region);
    domain->objects++;
    gpu_keys[domain->nic] += region->on_gpu;
    if (flags & FI_MR_DMABUF)
        event_counts[EFA_DOUBLE_DMABUFS]++;
    *mr = &region->fid;
    return 0;
}

struct region *region_hold(struct domain *domain, void *descriptor, struct iovec buffer,
                           uint64_t access)
{
    if (!buffer.iov_len)
        return NULL;
    pthread_mutex_lock(&domain->lock);
    struct region *region = find(domain, (uint64_t)descriptor ^ DESCRIPTOR_BITS);
    if (!region)
        die("the descriptor of the buffer at %p is not of an open region of this domain of efa_%u",
            buffer.iov_base, domain->nic);
    if (!covers(region, (uint64_t)buffer.iov_base, buffer.iov_len))
        die("the %zu bytes at %p leave their descriptor's %" PRIu64 " bytes at %#" PRIx64,
            buffer.iov_len, buffer.iov_base, region->size, region->start);
    if (!(region->access & access))
        die("the buffer at %p needs the access %#" PRIx64 ", and its region has %#" PRIx64,
            buffer.iov_base, access, region->access);
    region->users++;
    pthread_mutex_unlock(&domain->lock);
    return region;
}

void region_release(struct region *region)
{
    if (region)
        region->users--;
}

bool region_is_on_gpu(const struct region *region)
{
    return region && region->on_gpu;
}

bool region_is_unreachable(const struct region *region)
{
    return region && region->unreachable;
}

void *region_bytes(const struct region *region, struct iovec buffer)
{
    void *bytes = bytes_at(region, (uint64_t)buffer.iov_base, buffer.iov_len);
    if (!bytes)
        die("the GPU memory at %p is freed while an operation uses it", buffer.iov_base);
    return bytes;
}

/* What orders a peer's access may pass through another process, where ThreadSanitizer cannot
 * follow. It does not see a real NIC's accesses either. */
static void copy_unwatched(void *to, const void *from, size_t size)
{
    if (AnnotateIgnoreWritesBegin)
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    memcpy(to, from, size);
    if (AnnotateIgnoreWritesEnd)
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

bool region_serve(struct domain *domain, struct fi_rma_iov remote, uint64_t access, void *bytes)
{
    pthread_mutex_lock(&domain->lock);
    const struct region *region = find(domain, remote.key);
    void *memory = NULL;
    if (region && !region->unreachable && region->access & access &&
        covers(region, remote.addr, remote.len))
        memory = bytes_at(region, remote.addr, remote.len);
    if (memory && access == FI_REMOTE_WRITE)
        copy_unwatched(memory, bytes, remote.len);
    else if (memory)
        copy_unwatched(bytes, memory, remote.len);
    pthread_mutex_unlock(&domain->lock);
    return memory != NULL;
}
