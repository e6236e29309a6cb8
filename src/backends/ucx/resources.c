#include "backends/ucx/resources.h"

#include "base/error.h"
#include "base/os.h"
#include "net/lockable.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

/* About what a connected worker locks on one device, with UCX's default queue lengths. */
#define WORKER_BYTES (64 * TOW_MIB)

tow_status tow_ucx_need_descriptors(unsigned count, const char *what)
{
    int taken[TOW_UCX_WORKER_DESCRIPTORS], error = 0;
    unsigned held = 0;
    for (; !error && held < count; held++) {
        taken[held] = eventfd(0, EFD_CLOEXEC);
        error = taken[held] < 0 ? errno : tow_fd_is_reserved(taken[held]) ? EMFILE : 0;
    }
    while (held)
        tow_close(&taken[--held]);
    if (!error)
        return TOW_OK;
    return tow_fail_errno(TOW_ERR_NO_MEMORY, error, "%s needs %u free descriptors", what, count);
}

/* A trial registration counts just as the queues will: once for each device that UCX has, on top of
 * what is locked already. Without RDMA it touches no page. */
tow_status tow_ucx_need_lockable(ucp_context_h context)
{
    if (tow_lockable_bytes() == UINT64_MAX)
        return TOW_OK;
    void *pages =
        mmap(NULL, WORKER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return tow_fail_memory();
    const ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                       UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                         .address = pages,
                                         .length = WORKER_BYTES,
                                         .memory_type = UCS_MEMORY_TYPE_HOST};
    ucp_mem_h trial = NULL;
    ucs_status_t result = tow_ucp.mem_map(context, &params, &trial);
    if (result == UCS_OK && trial)
        tow_ucp.mem_unmap(context, trial);
    munmap(pages, WORKER_BYTES);
    if (result == UCS_OK)
        return TOW_OK;
    tow_fail_lockable();
    return tow_fail(TOW_ERR_UNSUPPORTED, "UCX has no room for a worker's queues: %s",
                    tow_last_error());
}
