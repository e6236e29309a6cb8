/* Stands in for etcd's client in a build without its libraries. dependencies.cmake defines
 * TOW_ABSENCE. A store that does not open is asked nothing more. */
#include "exchange/clerk.h"

#include "base/error.h"

static tow_status refuse(struct tow_clerk *clerk, void **state)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "etcd cannot be used, as %s", TOW_ABSENCE);
}

const struct tow_store_kind tow_etcd_kind = {.open = refuse};
