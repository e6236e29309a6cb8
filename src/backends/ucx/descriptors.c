#include "backends/ucx/descriptors.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <sys/eventfd.h>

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
