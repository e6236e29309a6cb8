#include "nixl/model/plugins.h"

#include "base/error.h"

const struct nx_plugin *const nx_plugins[NX_PLUGINS] = {
    [NX_AZURE_BLOB] = &nx_azure_plugin, [NX_GDS] = &nx_gds_plugin,
    [NX_GDS_MT] = &nx_gds_mt_plugin,    [NX_LIBFABRIC] = &nx_libfabric_plugin,
    [NX_OBJ] = &nx_obj_plugin,          [NX_POSIX] = &nx_posix_plugin,
    [NX_UCX] = &nx_ucx_plugin,
};

nx_status nx_plugin_find(const char *name, unsigned *number)
{
    for (*number = 0; *number < NX_PLUGINS; ++*number) {
        if (strcmp(nx_plugins[*number]->name, name) == 0)
            return NX_SUCCESS;
    }
    return tow_fail(NX_NOT_FOUND, "there is no backend plugin \"%s\"", name);
}
