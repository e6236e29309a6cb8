#include "net/topology.h"

tow_status tow_topology_load(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "this build was made without hwloc");
}

const struct tow_spot *tow_spot_of_nic(const char *name)
{
    return NULL;
}

const struct tow_spot *tow_spot_of_pci(const char *bus_id)
{
    return NULL;
}

const struct tow_spot *tow_spot_of_page(const void *address)
{
    return NULL;
}

enum tow_distance tow_distance_between(const struct tow_spot *a, const struct tow_spot *b)
{
    return TOW_NEAR;
}
