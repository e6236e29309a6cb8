/* Stands in for topology.c in a build without hwloc. dependencies.cmake defines TOW_ABSENCE. */
#include "net/topology.h"

tow_status tow_topology_load(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "%s", TOW_ABSENCE);
}

bool tow_topology_is_loaded(void)
{
    return false;
}

tow_status tow_topology_describe(char *text, size_t size)
{
    return tow_topology_load();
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
