/* NIXL's backend plugins, as views of Towline's routes. A backend's handle is its plugin's number,
 * whichever agent made it. */
#ifndef TOW_NIXL_MODEL_PLUGINS_H
#define TOW_NIXL_MODEL_PLUGINS_H

#include "nixl/model/params.h"
#include "towline/towline.h"

enum {
    NX_UCX,
    NX_PLUGINS
};

/* What a query found out about one block. */
struct nx_answer {
    bool exists;
    struct nx_params params;
};

struct nx_plugin {
    const char *name;
    bool remote; /* reaches other agents, and carries notifications */

    /* Bits by tow_memory. */
    unsigned (*memory_types)(void);
    nx_status (*defaults)(struct nx_params *params);

    /* Changes `params` to what is in force. */
    nx_status (*open)(tow_agent *agent, struct nx_params *params);

    /* Optional. Fills one zeroed answer for each block. */
    nx_status (*query)(tow_agent *agent, const tow_list *list, struct nx_answer *answers);
};

extern const struct nx_plugin nx_plugins[NX_PLUGINS];

nx_status nx_plugin_find(const char *name, unsigned *number);

#endif
