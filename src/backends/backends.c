/* The one place that lists the backends and routes. */
#include "backends/cufile/cufile.h"
#include "backends/file/file.h"
#include "backends/s3/s3.h"
#include "backends/self/self.h"
#include "backends/shm/shm.h"
#include "backends/tcp/tcp.h"
#include "backends/ucx/ucx.h"

const struct tow_backend *const tow_backends[TOW_BACKENDS_MAX] = {
    [TOW_SELF_ID] = &tow_self_backend,     [TOW_SHM_ID] = &tow_shm_backend,
    [TOW_TCP_ID] = &tow_tcp_backend,       [TOW_FILE_ID] = &tow_file_backend,
    [TOW_S3_ID] = &tow_s3_backend,         [TOW_UCX_ID] = &tow_ucx_backend,
    [TOW_CUFILE_ID] = &tow_cufile_backend,
};

const struct tow_route *const tow_routes[TOW_ROUTES_MAX + 1] = {
    &tow_self_route, &tow_map_route, &tow_cuda_ipc_route, &tow_ring_route, &tow_cma_route,
    &tow_ucx_route,  &tow_tcp_route, &tow_cufile_route,   &tow_file_route, &tow_s3_route,
};
