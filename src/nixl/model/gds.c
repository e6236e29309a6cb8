/* The "GDS" and "GDS_MT" plugins, which are both the route "cufile". */
#include "nixl/model/plugins.h"

#include "base/error.h"
#include "base/parse.h"

enum {
    NUMBER_SIZE = 24
};

/* NIXL's numbers can put enough in flight to hang cuFile, so they only lower the route's own. A
 * value that is missing or 0 gives UINT64_MAX. */
static tow_status read_limit(const struct nx_params *params, const char *key, uint64_t *limit)
{
    const char *text = nx_params_get(params, key);
    *limit = 0;
    if (text && tow_parse_size(text, limit) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "%s: %s", key, tow_last_error());
    *limit = *limit ? *limit : UINT64_MAX;
    return TOW_OK;
}

static const char *if_below(uint64_t limit, uint64_t usual, char text[NUMBER_SIZE])
{
    snprintf(text, NUMBER_SIZE, "%lu", limit);
    return limit < usual ? text : NULL;
}

static nx_status open_cufile(tow_agent *agent, struct nx_params *params)
{
    uint64_t batch, batches, size, threads;
    if (read_limit(params, "batch_limit", &batch) != TOW_OK ||
        read_limit(params, "batch_pool_size", &batches) != TOW_OK ||
        read_limit(params, "max_request_size", &size) != TOW_OK ||
        read_limit(params, "thread_count", &threads) != TOW_OK)
        return NX_BACKEND;
    char texts[3][NUMBER_SIZE];
    /* A thread has one batch at a time. Of two values for a key, the later counts. */
    const tow_setting settings[] = {
        {"batch", if_below(batch, 16, texts[0])},
        {"threads", if_below(tow_min(batches, threads), 4, texts[1])},
        {"entry_size", if_below(tow_max(size, 4 * TOW_KIB), TOW_MIB, texts[2])},
        {"batch", nx_params_get(params, "batch")},
        {"threads", nx_params_get(params, "threads")},
        {"entry_size", nx_params_get(params, "entry_size")},
        {"depth", nx_params_get(params, "depth")},
        {"register", nx_params_get(params, "register")},
        {NULL, NULL}};
    /* Without cuFile the file route serves, and a route in use keeps its settings. */
    tow_status status = tow_storage_configure(agent, "cufile", settings);
    return status == TOW_OK || status == TOW_ERR_UNSUPPORTED || status == TOW_ERR_ACTIVE
               ? NX_SUCCESS
               : NX_BACKEND;
}

#define GDS_FIELDS                                                                                 \
    .memory_types = 1u << TOW_MEM_HOST | 1u << TOW_MEM_CUDA | 1u << TOW_MEM_FILE,                  \
    .open = open_cufile, .posts_never_finish = true, .queried_as = TOW_MEM_FILE,                   \
    .describe = nx_describe_file

const struct nx_plugin nx_gds_plugin = {"GDS", GDS_FIELDS};
const struct nx_plugin nx_gds_mt_plugin = {"GDS_MT", GDS_FIELDS};
