/* Points on a caller's stream, as events. spi/device.h describes each function. */
#pragma once

#include "spi/device.h"

tow_status tow_cuda_mark(void *stream, void *context, struct tow_mark *mark);
tow_status tow_cuda_poll_mark(const struct tow_mark *mark);
void tow_cuda_drop_mark(struct tow_mark *mark);
