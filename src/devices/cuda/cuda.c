#include "devices/cuda/cuda.h"

#include "base/log.h"
#include "base/os.h"
#include "base/ranges.h"
#include "devices/cuda/operations.h"

/* All zero for an address that the driver does not know. */
struct pointer {
    CUcontext context;
    unsigned type, managed;
    int device;
    unsigned long long id;
    CUdeviceptr base;
    size_t size;
};

struct allocation {
    struct tow_range range;
    uint64_t address, size;
    CUcontext context;
    const struct tow_device *host; /* that gave its pages, if it is pinned host memory */
    char name[64];
};

static struct tow_ranges allocations;
TOW_FORK_LOCK(allocations, 103)

static struct pointer ask(uint64_t address)
{
    struct pointer found = {0};
    unsigned questions[] = {
        TOW_CU_POINTER_ATTRIBUTE_CONTEXT,    TOW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        TOW_CU_POINTER_ATTRIBUTE_IS_MANAGED, TOW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        TOW_CU_POINTER_ATTRIBUTE_BUFFER_ID,  TOW_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        TOW_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&found.context, &found.type, &found.managed, &found.device,
                       &found.id,      &found.base, &found.size};
    if (!tow_cuda_loaded() || tow_cu.cuPointerGetAttributes(TOW_COUNT(questions), questions,
                                                            answers, address) != TOW_CUDA_SUCCESS)
        return (struct pointer){0};
    return found;
}

static bool is_on_gpu(const struct pointer *pointer)
{
    return pointer->type == TOW_CU_MEMORYTYPE_DEVICE || pointer->managed;
}

bool tow_cuda_owns(uint64_t address, uint64_t *device)
{
    struct pointer pointer = ask(address);
    if (is_on_gpu(&pointer))
        *device = pointer.device < 0 ? 0 : (uint64_t)pointer.device;
    return is_on_gpu(&pointer);
}

bool tow_cuda_has_pinned(uint64_t address)
{
    struct pointer pointer = ask(address);
    return pointer.type == TOW_CU_MEMORYTYPE_HOST && !pointer.managed;
}

static tow_status cuda_query(char *detail, size_t size)
{
    int version = 0, count = 0, device;
    char name[128];
    tow_status status = tow_cuda_start();
    if (status == TOW_OK)
        status = tow_cuda_call(cuDriverGetVersion, &version);
    if (status == TOW_OK)
        status = tow_cuda_call(cuDeviceGetCount, &count);
    if (status == TOW_OK)
        status = tow_cuda_call(cuDeviceGet, &device, 0);
    if (status == TOW_OK)
        status = tow_cuda_call(cuDeviceGetName, name, sizeof(name), device);
    if (status == TOW_OK)
        snprintf(detail, size, "%d x %s, CUDA %d.%d%s", count, name, version / 1000,
                 version % 1000 / 10, tow_cuda_has_batches() ? ", batch copies" : "");
    return status;
}

/* Never 0. New pages at an address need not change the buffer's id, but have an id of their own. */
static uint64_t pages_id_of(uint64_t address)
{
    struct tow_pages pages;
    tow_cuda_find_pages(address, &pages);
    return pages.memory_id << 32 ^ ask(address).id << 1 ^ 1;
}

static tow_status cuda_detect(void **scratch, uint64_t address, uint64_t length,
                              struct tow_facts *facts)
{
    tow_status status = tow_cuda_start();
    if (status != TOW_OK)
        return tow_fail(status, "GPU memory needs a driver: %s", tow_last_error());
    struct pointer first = ask(address), last = ask(address + length - 1);
    if (!is_on_gpu(&first))
        return tow_fail(TOW_ERR_INVALID, "%#lx is %s", address,
                        first.type ? "pinned host memory, not a GPU's" : "no GPU's memory");
    /* Each part of a reserved range has an id of its own, and may be mapped anew at any time. */
    bool reserved = !first.context;
    if (!is_on_gpu(&last) ||
        (reserved ? last.context || last.device != first.device : last.id != first.id))
        return tow_fail(TOW_ERR_INVALID, "it goes past the GPU allocation of %zu bytes at %#llx",
                        first.size, first.base);
    /* The driver is not asked whether memory has an IPC handle, since some wrongly deny it. */
    *facts =
        (struct tow_facts){.writable = true,
                           .shared = !first.managed && !reserved,
                           .file_device = TOW_GPU_FILE,
                           .file_inode = first.id,
                           .file_offset = address - first.base,
                           .managed = first.managed,
                           .exports = reserved && !first.managed ? tow_cuda_exports_of(address) : 0,
                           .context = first.context,
                           .base = first.base,
                           .size = last.base + last.size - first.base,
                           .id = reserved ? 0 : first.id,
                           .pages_id = reserved ? pages_id_of(address) : 0};
    tow_cuda_owns(address, &facts->device);
    return reserved ? tow_cuda_primary(facts->device, (CUcontext *)&facts->context) : TOW_OK;
}

static bool cuda_is_remapped(uint64_t address, const struct tow_facts *facts)
{
    return facts->pages_id && pages_id_of(address) != facts->pages_id;
}

/* In the context. Its other flags stay. */
static tow_status sync_whole_context(void)
{
    static atomic_bool warned;
    if (!tow_cu.cuCtxSetFlags) {
        if (!atomic_exchange(&warned, true))
            tow_log(TOW_LOG_WARN, "before CUDA 12.1, cudaMemset and cudaMemcpy to virtual memory "
                                  "may return early; synchronise the device before a transfer");
        return TOW_OK;
    }
    unsigned flags = 0;
    tow_status status = tow_cuda_call(cuCtxGetFlags, &flags);
    if (status != TOW_OK || (flags & TOW_CU_CTX_SYNC_MEMOPS))
        return status;
    return tow_cuda_call(cuCtxSetFlags, flags | TOW_CU_CTX_SYNC_MEMOPS);
}

/* Virtual memory has no attribute of its own for this, and obeys only its context's flag. */
static tow_status cuda_sync_memops(uint64_t address, const struct tow_facts *facts)
{
    const unsigned on = 1;
    struct tow_visit visit;
    tow_status status = tow_cuda_enter(facts->context, &visit);
    if (status != TOW_OK)
        return status;
    if (tow_cu.cuPointerSetAttribute(&on, TOW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address) !=
            TOW_CUDA_SUCCESS ||
        facts->pages_id)
        status = sync_whole_context();
    tow_cuda_leave(&visit);
    return status;
}

/* Retaining a primary context that is not active would create it. */
static bool cuda_keep_context(const struct tow_facts *facts)
{
    int device, is_active = 0;
    CUcontext primary = NULL;
    if (tow_cu.cuDeviceGet(&device, (int)facts->device) == TOW_CUDA_SUCCESS)
        tow_cu.cuDevicePrimaryCtxGetState(device, &(unsigned){0}, &is_active);
    return is_active && tow_cuda_primary(facts->device, &primary) == TOW_OK &&
           primary == facts->context;
}

static struct allocation *holding(uint64_t address)
{
    struct tow_range *range = tow_ranges_first_overlapping(&allocations, 0, address, address + 1);
    return range ? TOW_CONTAINER(range, struct allocation, range) : NULL;
}

static uint64_t cuda_identify(uint64_t address, char *name, size_t size)
{
    if (name) {
        lock_allocations();
        const struct allocation *found = holding(address);
        tow_text_copy(name, size, found ? found->name : "");
        unlock_allocations();
    }
    struct pointer pointer = ask(address);
    return pointer.context ? pointer.id : 0;
}

static tow_status zero(CUstream stream, const void *arg)
{
    const struct allocation *allocation = arg;
    return tow_cuda_call(cuMemsetD8Async, allocation->address, 0, allocation->size, stream);
}

/* In the allocation's context. */
static tow_status obtain(struct tow_wish *wish, struct allocation *allocation)
{
    CUdeviceptr address = 0;
    void *pages = NULL;
    tow_status status;
    if (allocation->host) {
        struct tow_wish plain = {wish->size, wish->name, TOW_ALLOC_TRANSPARENT, 0, wish->shared};
        status = allocation->host->alloc(&plain, &pages);
        wish->size = plain.size;
        if (status == TOW_OK && (status = tow_cuda_call(cuMemHostRegister, pages, plain.size,
                                                        TOW_CU_MEMHOSTREGISTER_PORTABLE)) != TOW_OK)
            allocation->host->free(pages);
    } else if (wish->method == TOW_ALLOC_MANAGED) {
        status = tow_cuda_call(cuMemAllocManaged, &address, wish->size, TOW_CU_MEM_ATTACH_GLOBAL);
    } else {
        status = tow_cuda_call(cuMemAlloc, &address, wish->size);
    }
    allocation->address = pages ? (uintptr_t)pages : address;
    allocation->size = wish->size;
    if (status != TOW_OK || pages)
        return status;
    status = tow_cuda_run(allocation->context, zero, allocation);
    if (status != TOW_OK)
        tow_cu.cuMemFree(address);
    return status;
}

static tow_status cuda_alloc(struct tow_wish *wish, void **address)
{
    if (wish->method < TOW_ALLOC_DEVICE)
        return tow_fail(TOW_ERR_INVALID, "that method gives no GPU memory");
    struct allocation *allocation = calloc(1, sizeof(*allocation));
    if (!allocation)
        return tow_fail_memory();
    allocation->host = wish->method == TOW_ALLOC_PINNED ? wish->host : NULL;
    tow_text_copy(allocation->name, sizeof(allocation->name), wish->name ? wish->name : "towline");
    struct tow_visit visit;
    tow_status status = tow_cuda_start();
    if (status == TOW_OK)
        status = tow_cuda_primary(wish->device, &allocation->context);
    if (status == TOW_OK && (status = tow_cuda_enter(allocation->context, &visit)) == TOW_OK) {
        status = obtain(wish, allocation);
        tow_cuda_leave(&visit);
    }
    if (status != TOW_OK) {
        free(allocation);
        return status;
    }
    *address = tow_pointer(allocation->address);
    allocation->range.start = allocation->address;
    allocation->range.end = allocation->address + allocation->size;
    lock_allocations();
    tow_ranges_insert(&allocations, &allocation->range);
    unlock_allocations();
    return TOW_OK;
}

static tow_status cuda_free(void *address)
{
    lock_allocations();
    struct allocation *found = holding((uintptr_t)address);
    if (found)
        tow_ranges_remove(&allocations, &found->range);
    unlock_allocations();
    if (!found)
        return tow_fail(TOW_ERR_INVALID, "%p is no allocation of ours", address);
    tow_status status = found->host ? tow_cuda_call_in(found->context, cuMemHostUnregister, address)
                                    : tow_cuda_call_in(found->context, cuMemFree, found->address);
    if (status == TOW_OK && found->host)
        status = found->host->free(address);
    free(found);
    return status;
}

struct hint {
    uint64_t address, length;
    tow_advice advice;
    struct tow_cu_location device;
};

static tow_status give_hint(CUstream stream, const void *arg)
{
    const struct hint *hint = arg;
    if (hint->advice == TOW_ADVISE_WILL_NEED)
        return tow_cuda_call(cuMemPrefetchAsync_v2, hint->address, hint->length, hint->device, 0,
                             stream);
    return tow_cuda_call(cuMemAdvise_v2, hint->address, hint->length,
                         TOW_CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, hint->device);
}

/* Device memory is resident, and in large pages, already. */
static tow_status cuda_advise(uint64_t address, uint64_t length, tow_advice advice)
{
    struct pointer pointer = ask(address);
    if (!pointer.managed || !length || advice == TOW_ADVISE_HUGE_PAGES)
        return TOW_OK;
    if (!tow_cu.cuMemAdvise_v2 || !tow_cu.cuMemPrefetchAsync_v2)
        return tow_fail(TOW_ERR_UNSUPPORTED, "advice on managed memory needs CUDA 12.2");
    struct hint hint = {address, length, advice, {TOW_CU_MEM_LOCATION_TYPE_DEVICE, pointer.device}};
    return tow_cuda_run(pointer.context, give_hint, &hint);
}

static tow_status cuda_pin(void *context, void *pages, size_t size)
{
    return tow_cuda_call_in(context, cuMemHostRegister, pages, size,
                            TOW_CU_MEMHOSTREGISTER_PORTABLE);
}

const struct tow_device tow_cuda_device = {
    .type = TOW_MEM_CUDA,
    .usual_method = TOW_ALLOC_DEVICE,
    .query = cuda_query,
    .detect = cuda_detect,
    .identify = cuda_identify,
    .alloc = cuda_alloc,
    .free = cuda_free,
    .advise = cuda_advise,
    .load = tow_cuda_load,
    .bus_id = tow_cuda_bus_id,
    .sync_memops = cuda_sync_memops,
    .is_remapped = cuda_is_remapped,
    .forbid_batches = tow_cuda_forbid_batches,
    .enter = tow_cuda_enter,
    .leave = tow_cuda_leave,
    .life = tow_cuda_life,
    .keep_context = cuda_keep_context,
    .pin = cuda_pin,
    .copy = tow_cuda_copy,
    .copy_across = tow_cuda_copy_across,
    .poll = tow_cuda_poll,
    .wait = tow_cuda_wait,
    .settle = tow_cuda_settle,
    .share = tow_cuda_share,
    .open = tow_cuda_open,
    .close = tow_cuda_close,
    .find_pages = tow_cuda_find_pages,
    .export_dmabuf = tow_cuda_export_dmabuf,
    .export_pages = tow_cuda_export_pages,
    .import_pages = tow_cuda_import_pages,
    .drop_pages = tow_cuda_drop_pages,
    .mark = tow_cuda_mark,
    .poll_mark = tow_cuda_poll_mark,
    .drop_mark = tow_cuda_drop_mark,
};
