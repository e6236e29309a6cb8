/* Stands in for this folder in a build without UCX's headers. dependencies.cmake defines
 * TOW_ABSENCE. */
#include "backends/ucx/ucx.h"

static tow_status refuse(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "%s", TOW_ABSENCE);
}

const struct tow_backend tow_ucx_backend = {
    .name = "ucx",
    .id = TOW_UCX_ID,
    .domain = {.summary = "peers anywhere and NIXL agents, by UCX"},
    .routes = {&tow_ucx_route},
    .settings = TOW_UCX_SETTINGS,
    .nixl.name = "UCX",
};

const struct tow_route tow_ucx_route = {
    .name = "ucx",
    .summary = "RDMA, and NIXL agents",
    .backend = &tow_ucx_backend,
    .rank = 8,
    .uses_rdma = true,
    .available = refuse,
};
