/* Virtual memory management. A reservation has a shadow of the same shape. */
#include "double.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    GRANULE = 2 << 20,
    NOTHING = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
};

struct reservation {
    struct reservation *next;
    char *mapping; /* the addresses, their shadow, and room to align both */
    size_t size, mapping_size;
    CUdeviceptr start;
};

struct physical {
    struct physical *next;
    int fd, device;
    size_t size;
};

static struct reservation *reservations;
static struct physical *physicals;

static struct reservation **reservation_of(CUdeviceptr address)
{
    struct reservation **link = &reservations;
    while (*link && address - (*link)->start >= (*link)->size)
        link = &(*link)->next;
    return link;
}

static struct physical **physical_of(CUmemGenericAllocationHandle handle)
{
    struct physical **link = &physicals;
    while (*link && *link != (struct physical *)handle)
        link = &(*link)->next;
    return link;
}

static bool is_device(CUmemLocation location)
{
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE && (unsigned)location.id < DEVICES;
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
    bool valid =
        properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_device(properties->location);
    return started() ?: valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAllocationGranularity(size_t *granule, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    *granule = GRANULE;
    return check_properties(properties);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    LOCKED;
    if (started() || !size || size % GRANULE || alignment & (alignment - 1) || flags)
        return started() ?: CUDA_ERROR_INVALID_VALUE;
    alignment = alignment > GRANULE ? alignment : GRANULE;
    size_t whole = 2 * size + alignment;
    struct reservation *made = malloc(sizeof *made);
    char *mapping =
        made && size < whole ? mmap(NULL, whole, PROT_NONE, NOTHING, -1, 0) : MAP_FAILED;
    if (mapping == MAP_FAILED) {
        free(made);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *address = ((CUdeviceptr)mapping + alignment - 1) & -alignment;
    *made = (struct reservation){reservations, mapping, size, whole, *address};
    reservations = made;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    LOCKED;
    struct reservation **link = reservation_of(address), *found = *link;
    if (started() || !found || found->start != address || found->size != size ||
        allocation_find(address, size))
        return started() ?: CUDA_ERROR_INVALID_VALUE;
    *link = found->next;
    munmap(found->mapping, found->mapping_size);
    free(found);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    LOCKED;
    if (check_properties(properties) || !size || size % GRANULE || flags)
        return started() ?: CUDA_ERROR_INVALID_VALUE;
    struct physical *made = malloc(sizeof *made);
    int fd = made ? backing_create(size) : -1;
    if (fd < 0) {
        free(made);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *made = (struct physical){physicals, fd, properties->location.id, size};
    physicals = made;
    *handle = (CUmemGenericAllocationHandle)made;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    LOCKED;
    struct physical **link = physical_of(handle), *found = *link;
    if (started() || !found)
        return started() ?: CUDA_ERROR_INVALID_VALUE;
    *link = found->next;
    close(found->fd);
    free(found);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    LOCKED;
    const struct reservation *range = *reservation_of(address);
    const struct physical *physical = *physical_of(handle);
    if (started() || !range || !physical || size != physical->size || offset || flags ||
        address % GRANULE || size > range->start + range->size - address ||
        allocation_find(address, size))
        return started() ?: CUDA_ERROR_INVALID_VALUE;
    if (mmap((char *)address + range->size, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             physical->fd, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct allocation *made = allocation_add(MAPPED, (void *)address, size, NULL);
    made->context = NULL;
    made->device = physical->device;
    made->range_start = range->start;
    made->range_size = range->size;
    return CUDA_SUCCESS;
}

static CUresult check_whole_mappings(CUdeviceptr address, size_t size)
{
    CUdeviceptr at = address;
    while (at - address < size) {
        const struct allocation *found = allocation_find(at, 1);
        if (!found || found->kind != MAPPED || found->start != at)
            break;
        at += found->size;
    }
    return started() ?: size && at - address == size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    LOCKED;
    CUresult result = check_whole_mappings(address, size);
    bool granted = false;
    for (size_t i = 0; i < count && !result; i++) {
        granted |= access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        result = is_device(access[i].location) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    }
    for (struct allocation *each = allocations; each && !result; each = each->next)
        if (each->start - address < size)
            each->shadow = granted ? (char *)each->start + each->range_size : NULL;
    return result;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    LOCKED;
    CUresult result = check_whole_mappings(address, size);
    for (struct allocation *found; !result && (found = allocation_find(address, size));) {
        char *shadow = (char *)found->start + found->range_size;
        size_t length = found->size;
        allocation_remove(found);
        if (mmap(shadow, length, PROT_NONE, NOTHING | MAP_FIXED, -1, 0) == MAP_FAILED)
            result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    return result;
}
