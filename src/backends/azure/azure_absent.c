/* Stands in for this folder in a build that lacks its libraries. dependencies.cmake defines
 * TOW_ABSENCE, which says what is missing. */
#include "backends/azure/azure.h"

static tow_status refuse(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "%s", TOW_ABSENCE);
}

static tow_status configure(void *instance, const tow_setting *settings)
{
    return refuse();
}

const struct tow_backend tow_azure_backend = {
    "azure", TOW_AZURE_ID, true, {&tow_azure_route}, .storage.configure = configure};

const struct tow_route tow_azure_route = {"azure", "blobs", .backend = &tow_azure_backend,
                                          .rank = 20, .available = refuse};
