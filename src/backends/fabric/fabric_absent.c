/* Stands in for this folder in a build without libfabric's headers. dependencies.cmake defines
 * TOW_ABSENCE. */
#include "backends/fabric/fabric.h"

static tow_status refuse(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "%s", TOW_ABSENCE);
}

const struct tow_route tow_fabric_route = {"fabric", TOW_FABRIC_ROUTE_SUMMARY, &tow_fabric_backend,
                                           .rank = TOW_FABRIC_RANK, .available = refuse};

const struct tow_backend tow_fabric_backend = {
    "fabric", TOW_FABRIC_ID, .routes = {&tow_fabric_route}, .settings = TOW_FABRIC_SETTINGS,
    .domain.summary = TOW_FABRIC_DOMAIN_SUMMARY};
