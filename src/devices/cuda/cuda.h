#pragma once

#include "spi/device.h"

extern const struct tow_device tow_cuda_device;

/* Whether `address` is a GPU's, and then which GPU's. Like the next function it starts no driver:
 * if the program has not, the answer is no. */
bool tow_cuda_owns(uint64_t address, uint64_t *device);

/* Whether `address` is host memory that CUDA has pinned. */
bool tow_cuda_has_pinned(uint64_t address);
