#include "nixl/model/agent.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/log.h"
#include "nixl/model/config.h"
#include "nixl/model/rows.h"
#include "nixl/model/telemetry.h"

/* NIXL's own variable stands in for TOW_LOG. */
static void follow_log_level(void)
{
    const char *own = getenv("TOW_LOG"), *level = getenv("NIXL_LOG_LEVEL");
    if (!(own && *own) && level && *level && tow_log_set_level(level) != TOW_OK)
        tow_log(TOW_LOG_WARN, "NIXL_LOG_LEVEL is ignored: %s", tow_last_error());
}

nx_status nx_agent_init(struct nx_agent *agent, const char *name, const struct nx_config *config)
{
    *agent = (struct nx_agent){.telemetry = config->telemetry};
    pthread_mutex_init(&agent->lock, NULL);
    follow_log_level();
    if (nx_settings_load() != TOW_OK || nx_telemetry_switch(&agent->telemetry) != TOW_OK)
        return NX_INVALID_PARAM;
    char port[8];
    snprintf(port, sizeof(port), "%u", config->port);
    const tow_setting no_routes[] = {{"routes", "none"},
                                     {"histogram_bounds", nx_telemetry_bounds(agent->telemetry)},
                                     {NULL, NULL}};
    /* NIXL's listener serves every host, with or without a key. */
    const char *bind = getenv("TOW_BIND");
    const tow_setting discovery[] = {
        {"listen", config->listen ? port : NULL},
        {"bind", bind && *bind ? bind : "all"},
        {"etcd_endpoints", nx_setting("NIXL_ETCD_ENDPOINTS")},
        {"etcd_namespace", nx_setting("NIXL_ETCD_NAMESPACE")},
        {"tcpstore_endpoint", nx_setting("NIXL_TCPSTORE_ENDPOINT")},
        {"tcpstore_timeout", nx_setting("NIXL_TCPSTORE_TIMEOUT_MS")},
        {"tcpstore_op_timeout", nx_setting("NIXL_TCPSTORE_OP_TIMEOUT_MS")},
        {NULL, NULL}};
    struct tow_fault fault = tow_fault_of(tow_agent_create(name, no_routes, &agent->agent));
    if (fault.status == TOW_OK)
        tow_fault_keep(&fault, tow_discovery_create(agent->agent, discovery, &agent->discovery));
    if (fault.status == TOW_OK)
        tow_fault_keep(&fault,
                       nx_telemetry_export(agent->agent, agent->telemetry, &agent->exporter));
    if (fault.status != TOW_OK)
        nx_agent_destroy(agent);
    return nx_status_of(tow_fault_raise(&fault));
}

nx_status nx_agent_destroy(struct nx_agent *agent)
{
    if (agent->agent) /* NIXL's callers do not expect to wait for a frozen peer here */
        tow_agent_wind_down(agent->agent, 0);
    if (agent->discovery)
        tow_discovery_destroy(agent->discovery);
    tow_exporter_destroy(agent->exporter);
    tow_status status = tow_agent_destroy(agent->agent);
    for (size_t i = 0; i < NX_PLUGINS; i++)
        nx_params_free(&agent->params[i]);
    agent->agent = NULL;
    agent->discovery = NULL;
    agent->exporter = NULL;
    return nx_status_of(status);
}

/* The plugin that has opened the routes to memory, or NULL. */
static const struct nx_plugin *opener_of_routes(const struct nx_agent *agent)
{
    for (unsigned i = 0; i < NX_PLUGINS; i++) {
        if ((agent->backends >> i & 1) && nx_plugins[i]->remote)
            return nx_plugins[i];
    }
    return NULL;
}

static nx_status open_backend(struct nx_agent *agent, unsigned backend,
                              const struct nx_params *params)
{
    const struct nx_plugin *plugin = nx_plugins[backend];
    if (agent->backends >> backend & 1)
        return tow_fail(NX_INVALID_PARAM, "the agent has a %s backend already", plugin->name);
    nx_params_free(&agent->params[backend]);
    nx_status status = nx_params_merge(&agent->params[backend], params);
    const struct nx_plugin *first = plugin->remote ? opener_of_routes(agent) : NULL;
    if (first && agent->params[backend].count)
        tow_log(TOW_LOG_WARN,
                "the parameters of the backend %s have no effect, since %s has opened the routes",
                plugin->name, first->name);
    if (status == NX_SUCCESS)
        status = (first ? plugin->join : plugin->open)(agent->agent, &agent->params[backend]);
    if (status == NX_SUCCESS)
        agent->backends |= 1u << backend;
    return status;
}

nx_status nx_backend_create(struct nx_agent *agent, const char *name,
                            const struct nx_params *params, unsigned *backend)
{
    nx_status status = nx_plugin_find(name, backend);
    if (status != NX_SUCCESS)
        return status;
    pthread_mutex_lock(&agent->lock);
    status = open_backend(agent, *backend, params);
    pthread_mutex_unlock(&agent->lock);
    return status;
}

nx_status nx_backend_check(const struct nx_agent *agent, unsigned backend)
{
    if (backend < NX_PLUGINS && (agent->backends >> backend & 1))
        return NX_SUCCESS;
    return tow_fail(NX_INVALID_PARAM, "the agent has no such backend");
}

static unsigned allowed(const struct nx_agent *agent, const struct nx_options *options)
{
    return agent->backends & (options && options->backends ? options->backends : ~0u);
}

nx_status nx_backends_for(const struct nx_agent *agent, const struct nx_options *options,
                          tow_memory type, unsigned *backends)
{
    *backends = allowed(agent, options);
    for (unsigned i = 0; i < NX_PLUGINS; i++) {
        if ((*backends >> i & 1) && !(nx_plugins[i]->memory_types >> type & 1))
            *backends &= ~(1u << i);
    }
    if (*backends)
        return NX_SUCCESS;
    return tow_fail(NX_NOT_FOUND, "no backend that was created and asked for serves %s memory",
                    tow_memory_name(type));
}

nx_status nx_check_remote_backend(const struct nx_agent *agent, const struct nx_options *options,
                                  nx_status status)
{
    for (unsigned i = 0, backends = allowed(agent, options); i < NX_PLUGINS; i++) {
        if ((backends >> i & 1) && nx_plugins[i]->remote)
            return NX_SUCCESS;
    }
    return tow_fail(status, "no backend reaches other agents; create \"UCX\" first");
}

const char *nx_peer_name(const struct nx_agent *agent, const char *name)
{
    return strcmp(name, tow_agent_name(agent->agent)) == 0 ? NULL : name;
}

/* Copies a list as the plugin's storage, with its prefix before each name.
 * Without `whole`, only the names are kept. An object with no name is named by its device. */
static tow_status rename_all(const tow_list *list, const struct nx_plugin *plugin, bool whole,
                             tow_list **copy)
{
    tow_status status = tow_list_create(plugin->queried_as, copy);
    struct tow_writer full = {0};
    for (size_t i = 0, count = tow_list_count(list); status == TOW_OK && i < count; i++) {
        tow_bytes name = {0};
        tow_block block = {0};
        status = tow_list_get_metadata(list, i, &name);
        if (status == TOW_OK && whole)
            status = tow_list_get(list, i, 1, &block);
        full.size = 0;
        if (plugin->prefix && name.size)
            tow_put_format(&full, "%s", plugin->prefix);
        else if (plugin->prefix && whole)
            tow_put_format(&full, "%s%lu", plugin->prefix, block.device);
        tow_put(&full, name.data, name.size);
        if (status == TOW_OK)
            status = full.failed ? tow_fail_memory()
                                 : tow_list_add_described(*copy, &block, full.data, full.size);
        tow_bytes_free(&name);
    }
    free(full.data);
    return status;
}

/* NIXL would register an object in both stores, and leave the choice to each request. */
static nx_status register_objects(struct nx_agent *agent, const tow_list *list, unsigned backends)
{
    const struct nx_plugin *plugin = nx_plugins[__builtin_ctz(backends)];
    if (__builtin_popcount(backends) > 1)
        return tow_fail(NX_INVALID_PARAM, "the agent has two backends for objects, so name the one "
                                          "that has these");
    tow_list *named = NULL;
    tow_status status = plugin->prefix ? rename_all(list, plugin, true, &named) : TOW_OK;
    if (status == TOW_OK)
        status = tow_register_list(agent->agent, named ? named : list, 0);
    tow_list_destroy(named);
    return status == TOW_OK ? NX_SUCCESS : NX_BACKEND;
}

nx_status nx_register(struct nx_agent *agent, const tow_list *list,
                      const struct nx_options *options)
{
    unsigned backends;
    if (nx_backends_for(agent, options, tow_list_type(list), &backends) != NX_SUCCESS)
        return options && options->backends ? NX_BACKEND : NX_NOT_FOUND;
    if (tow_list_type(list) == TOW_MEM_OBJECT)
        return register_objects(agent, list, backends);
    tow_list *filled = NULL;
    tow_status status = tow_register_list(agent->agent, list, 0);
    if (status == TOW_ERR_INVALID && nx_rows_without_empty(list, &filled) == TOW_OK && filled)
        status = tow_register_list(agent->agent, filled, 0);
    tow_list_destroy(filled);
    return status == TOW_OK ? NX_SUCCESS : NX_BACKEND;
}

nx_status nx_deregister(struct nx_agent *agent, const tow_list *list,
                        const struct nx_options *options)
{
    unsigned backends;
    if (nx_backends_for(agent, options, tow_list_type(list), &backends) != NX_SUCCESS)
        return NX_NOT_FOUND;
    tow_list *filled;
    tow_status status = nx_rows_without_empty(list, &filled);
    if (status == TOW_OK)
        status = tow_deregister_list(agent->agent, filled ? filled : list);
    tow_list_destroy(filled);
    return nx_status_of(status);
}

static nx_status ask(tow_agent *agent, const struct nx_plugin *plugin, const tow_list *list,
                     struct nx_answer *answers)
{
    size_t count = tow_list_count(list);
    tow_list *names = NULL;
    tow_stat *stats = calloc(count + 1, sizeof(*stats));
    tow_status found = stats ? rename_all(list, plugin, false, &names) : tow_fail_memory();
    if (found == TOW_OK)
        found = tow_storage_query(agent, names, stats);
    nx_status status = found == TOW_OK ? NX_SUCCESS : NX_BACKEND;
    for (size_t i = 0; status == NX_SUCCESS && i < count; i++) {
        answers[i].exists = stats[i].exists;
        if (stats[i].exists && plugin->describe)
            status = plugin->describe(&stats[i], &answers[i].params);
    }
    tow_list_destroy(names);
    free(stats);
    return status;
}

nx_status nx_query(struct nx_agent *agent, const tow_list *list, const struct nx_options *options,
                   struct nx_answer *answers)
{
    if (!options || __builtin_popcount(options->backends) != 1 || !allowed(agent, options))
        return tow_fail(NX_INVALID_PARAM, "a query needs exactly one of the agent's backends");
    const struct nx_plugin *plugin = nx_plugins[__builtin_ctz(options->backends)];
    if (!plugin->queried_as)
        return tow_fail(NX_NOT_SUPPORTED, "the %s backend answers no queries", plugin->name);
    return ask(agent->agent, plugin, list, answers);
}

nx_status nx_connect(struct nx_agent *agent, const char *peer)
{
    return nx_status_of(tow_peer_connect(agent->agent, nx_peer_name(agent, peer)));
}

nx_status nx_notify(struct nx_agent *agent, const char *peer, const void *data, size_t size,
                    const struct nx_options *options)
{
    if (nx_check_remote_backend(agent, options, NX_BACKEND) != NX_SUCCESS)
        return NX_BACKEND;
    return nx_status_of(tow_notify(agent->agent, nx_peer_name(agent, peer), data, size));
}
