/* Sharing allocations between processes, by IPC handles. spi/device.h describes each function. */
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

tow_status tow_cuda_share(const struct tow_facts *facts, struct tow_share *share)
{
    *share = (struct tow_share){.process = this_process(), .base = facts->base};
    return tow_cuda_call_in(facts->context, cuIpcGetMemHandle,
                            (struct tow_cu_handle *)share->handle, facts->base);
}

/* A process cannot open its own handle, and need not. */
tow_status tow_cuda_open(const struct tow_share *share, void *context, char **base, bool *opened)
{
    CUdeviceptr address = share->base;
    bool is_own = share->process == this_process();
    tow_status status = is_own ? TOW_OK
                               : tow_cuda_call_in(context, cuIpcOpenMemHandle, &address,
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
