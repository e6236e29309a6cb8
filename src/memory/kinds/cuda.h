#ifndef TOW_MEMORY_KINDS_CUDA_H
#define TOW_MEMORY_KINDS_CUDA_H

#include "spi/kind.h"

extern const struct tow_kind tow_cuda_kind;

/* These start no driver: if the program has not, no address is a GPU's. The first sets `*device`.
 */
bool tow_cuda_owns(uint64_t address, uint64_t *device);
bool tow_cuda_has_pinned(uint64_t address);

#endif
