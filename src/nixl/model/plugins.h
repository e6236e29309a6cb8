/* NIXL's backend plugins, as views of Towline's routes. A backend's handle is its plugin's number,
 * whichever agent made it. */
#pragma once

#include "nixl/model/params.h"
#include "towline/towline.h"

enum {
    NX_AZURE_BLOB,
    NX_GDS,
    NX_GDS_MT,
    NX_LIBFABRIC,
    NX_OBJ,
    NX_POSIX,
    NX_UCX,
    NX_PLUGINS,

    NX_OBJECT_STORES = 1 << NX_AZURE_BLOB | 1 << NX_OBJ
};

/* What a query found out about one block. */
struct nx_answer {
    bool exists;
    struct nx_params params;
};

struct nx_plugin {
    const char *name;
    bool remote;           /* reaches other agents, and carries notifications */
    unsigned memory_types; /* bits by tow_memory */
    struct nx_params defaults;
    /* Changes `params` to what is in force. */
    nx_status (*open)(tow_agent *agent, struct nx_params *params);

    /* For a `remote` plugin: takes the place of open() if another has opened the routes. */
    nx_status (*join)(tow_agent *agent, struct nx_params *params);

    /* A post that succeeds says IN_PROG even if the request is done. TensorRT-LLM asserts that. */
    bool posts_never_finish;

    /* The storage in which a query looks, whatever its list's type; 0 if it answers none. */
    tow_memory queried_as;

    /* For a plugin that keeps objects: its route, and what Towline's name for an object has before
     * NIXL's name, or NULL. */
    const char *route, *prefix;

    /* Optional. Fills in the answer for something that exists. */
    nx_status (*describe)(const tow_stat *stat, struct nx_params *params);
};

extern const struct nx_plugin nx_azure_plugin, nx_gds_plugin, nx_gds_mt_plugin, nx_libfabric_plugin,
    nx_obj_plugin, nx_posix_plugin, nx_ucx_plugin;

/* In the order of their names. */
extern const struct nx_plugin *const nx_plugins[NX_PLUGINS];

/* Sets the parameter `routes` to those routes to memory that are on. */
nx_status nx_report_routes(tow_agent *agent, struct nx_params *params);

/* The describe() of the plugins that keep files. */
nx_status nx_describe_file(const tow_stat *stat, struct nx_params *params);

nx_status nx_plugin_find(const char *name, unsigned *number);
