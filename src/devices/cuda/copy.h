/* Copies in which a GPU's memory takes part, on streams that the process shares. spi/device.h
 * describes copy(), poll(), wait() and settle(). */
#pragma once

#include "devices/cuda/driver.h"

tow_status tow_cuda_copy(struct tow_ticket **ticket, void *context,
                         const struct tow_device_move *moves, size_t count);
tow_status tow_cuda_poll(struct tow_ticket **ticket);
tow_status tow_cuda_wait(struct tow_ticket **ticket, tow_status earlier);
void tow_cuda_settle(void);

/* Runs `call` in the context, on a stream of its own, and waits for what it has started there. */
tow_status tow_cuda_run(CUcontext context, tow_status (*call)(CUstream stream, const void *arg),
                        const void *arg);
