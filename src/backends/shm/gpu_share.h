/* A GPU allocation as another process opens it. To the grants it is one more shared file. */
#ifndef TOW_BACKENDS_SHM_GPU_SHARE_H
#define TOW_BACKENDS_SHM_GPU_SHARE_H

#include "base/cuda/driver.h"
#include "spi/kind.h"

struct tow_gpu_share {
    struct tow_cu_handle handle;
    uint64_t process, base; /* a process cannot open its own handle, and need not */
};

tow_status tow_gpu_export(const struct tow_facts *facts, struct tow_gpu_share *share);

/* `*opened` says whether it must be closed. */
tow_status tow_gpu_import(const struct tow_gpu_share *share, CUcontext context, char **base,
                          bool *opened);

/* Changes when the context is destroyed or reset, which closes all that was opened in it. */
uint64_t tow_gpu_life(CUcontext context);

void tow_gpu_close(CUcontext context, char *base);

#endif
