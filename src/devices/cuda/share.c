/* Sharing allocations with processes, by IPC handles, and with NICs. spi/device.h describes each
 * function. */
#include "devices/cuda/operations.h"

#include <sys/stat.h>
#include <unistd.h>

/* Pids repeat between namespaces. Only processes of one host compare these. */
static uint64_t this_process(void)
{
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    return (uint64_t) namespace.st_ino << 32 | (uint32_t)getpid();
}

static tow_status uuid_of(int ordinal, char *uuid)
{
    int device;
    tow_status status = tow_cuda_call(cuDeviceGet, &device, ordinal);
    return status == TOW_OK ? tow_cuda_call(cuDeviceGetUuid_v2, (struct tow_cu_uuid *)uuid, device)
                            : status;
}

tow_status tow_cuda_share(const struct tow_facts *facts, struct tow_share *share)
{
    *share = (struct tow_share){.process = this_process(), .base = facts->base};
    tow_status status = uuid_of((int)facts->device, share->gpu);
    if (status != TOW_OK)
        return status;
    return tow_cuda_call_in(facts->context, cuIpcGetMemHandle,
                            (struct tow_cu_handle *)share->handle, facts->base);
}

/* Each process numbers the GPUs in its own way. This gives -1 for one that this process does not
 * see. */
static int ordinal_of(const struct tow_share *share)
{
    char uuid[sizeof(share->gpu)];
    int count = 0;
    tow_cu.cuDeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        if (uuid_of(ordinal, uuid) == TOW_OK && memcmp(uuid, share->gpu, sizeof(uuid)) == 0)
            return ordinal;
    }
    return -1;
}

/* The driver cannot be asked about a GPU that is hidden from this process. Then opening decides. */
static tow_status check_peer_access(const struct tow_share *share, int ordinal)
{
    int theirs = ordinal_of(share), device = 0, peer = 0, can = 0;
    if (theirs < 0 || theirs == ordinal)
        return TOW_OK;
    tow_cu.cuDeviceGet(&device, ordinal);
    tow_cu.cuDeviceGet(&peer, theirs);
    tow_status status = tow_cuda_call(cuDeviceCanAccessPeer, &can, device, peer);
    if (status != TOW_OK || can)
        return status;
    return tow_fail(TOW_ERR_UNSUPPORTED, "GPU %d has no peer access to GPU %d", ordinal, theirs);
}

/* A process cannot open its own handle, and need not. */
tow_status tow_cuda_open(const struct tow_share *share, const struct tow_facts *user, char **base,
                         bool *opened)
{
    CUdeviceptr address = share->base;
    bool is_own = share->process == this_process();
    tow_status status = check_peer_access(share, (int)user->device);
    if (status == TOW_OK && !is_own)
        status = tow_cuda_call_in(user->context, cuIpcOpenMemHandle, &address,
                                  *(const struct tow_cu_handle *)share->handle,
                                  TOW_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    *opened = !is_own && status == TOW_OK;
    *base = status == TOW_OK ? tow_pointer(address) : NULL;
    return status;
}

uint64_t tow_cuda_life(void *context)
{
    unsigned long long id;
    return tow_cu.cuCtxGetId(context, &id) == TOW_CUDA_SUCCESS ? id + 1 : 0;
}

void tow_cuda_close(void *context, char *base)
{
    struct tow_visit visit;
    if (tow_cuda_enter(context, &visit) != TOW_OK)
        return;
    tow_cu.cuIpcCloseMemHandle((uintptr_t)base);
    tow_cuda_leave(&visit);
}

tow_status tow_cuda_export_dmabuf(uint64_t address, uint64_t length, int *fd)
{
    uint64_t page = (uint64_t)getpagesize(), start = address - address % page;
    uint64_t size = (address + length - start + page - 1) / page * page;
    int made = -1;
    tow_status status = tow_cuda_call(cuMemGetHandleForAddressRange, &made, start, size,
                                      TOW_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    *fd = status == TOW_OK ? made : -1;
    return status;
}
