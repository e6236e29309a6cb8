/* GPUDirect Storage: GPU memory to and from the files that the file backend keeps. */
#ifndef TOW_BACKENDS_CUFILE_CUFILE_H
#define TOW_BACKENDS_CUFILE_CUFILE_H

#include "backends/cufile/buffer.h"
#include "spi/transport.h"

extern const struct tow_backend tow_cufile_backend;
extern const struct tow_route tow_cufile_route;

#endif
