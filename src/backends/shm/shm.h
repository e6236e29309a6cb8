/* What the shm backend's files share: its id, which indexes a region's keys, and its routes. */
#pragma once

#include "engines/wire/stream.h"
#include "spi/transport.h"

enum {
    TOW_SHM_ID = 1
};

extern const struct tow_backend tow_shm_backend;
extern const struct tow_route tow_map_route, tow_cuda_ipc_route, tow_ring_route, tow_cma_route;

extern const struct tow_stream_kind tow_ring_stream;
