/* Sharing allocations between processes, by IPC handles. spi/device.h describes each function. */
#pragma once

#include "spi/device.h"

tow_status tow_cuda_share(const struct tow_facts *facts, struct tow_share *share);
tow_status tow_cuda_open(const struct tow_share *share, void *context, char **base, bool *opened);
void tow_cuda_close(void *context, char *base);
uint64_t tow_cuda_life(void *context);
