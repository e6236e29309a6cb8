#include "nixl/model/metadata.h"

#include "base/error.h"
#include "lists/envelope.h"
#include "nixl/model/rows.h"

enum {
    ADDRESS_SIZE = 300
};

nx_status nx_metadata_get(struct nx_agent *agent, const tow_list *regions,
                          const struct nx_options *options, tow_bytes *blob)
{
    unsigned backends;
    if (tow_list_count(regions) &&
        nx_backends_for(agent, options, tow_list_type(regions), &backends) != NX_SUCCESS)
        return NX_NOT_FOUND;
    if (nx_check_remote_backend(agent, NULL, NX_INVALID_PARAM) != NX_SUCCESS)
        return NX_INVALID_PARAM;
    if (!regions)
        return nx_status_of(tow_metadata_export(agent->agent, blob));
    unsigned flags = options && options->with_connection ? TOW_EXPORT_CONNECTION : 0;
    tow_list *filled;
    tow_status status = nx_rows_without_empty(regions, &filled);
    if (status == TOW_OK)
        status = tow_metadata_export_partial(agent->agent, filled ? filled : regions, flags, blob);
    tow_list_destroy(filled);
    return nx_status_of(status);
}

static nx_status refuse_own_name(const struct nx_agent *agent, const char *name)
{
    if (nx_peer_name(agent, name))
        return NX_SUCCESS;
    return tow_fail(NX_INVALID_PARAM, "\"%s\" is this agent's own name", name);
}

/* The name that a blob claims, with none of its checks. */
static void peek_name(const void *blob, size_t size, char *name)
{
    struct tow_reader in = tow_reader_of(blob, blob ? size : 0);
    tow_envelope_enter(&in);
    struct tow_reader field = tow_field_get(&in, "Agent");
    size_t length = tow_min(field.size, TOW_NAME_MAX);
    tow_get(&field, name, length);
    name[length] = '\0';
}

nx_status nx_metadata_load(struct nx_agent *agent, const void *blob, size_t size, char *name)
{
    peek_name(blob, size, name);
    tow_status status = nx_peer_name(agent, name) ? tow_peer_load(agent->agent, blob, size, name)
                                                  : tow_metadata_identify(blob, size, name, NULL);
    if (status == TOW_OK)
        return refuse_own_name(agent, name);
    return status == TOW_ERR_NO_ROUTE ? NX_BACKEND : nx_status_of(status);
}

nx_status nx_metadata_check(struct nx_agent *agent, const char *peer, const tow_list *list)
{
    return tow_peer_check(agent->agent, nx_peer_name(agent, peer), list) == TOW_OK ? NX_SUCCESS
                                                                                   : NX_NOT_FOUND;
}

nx_status nx_metadata_invalidate(struct nx_agent *agent, const char *peer)
{
    nx_status status = refuse_own_name(agent, peer);
    return status == NX_SUCCESS ? nx_status_of(tow_peer_invalidate(agent->agent, peer)) : status;
}

/* NULL if the options name no listener. */
static const char *listener_of(const struct nx_options *options, char *address)
{
    if (!options || !options->host || !*options->host)
        return NULL;
    bool bare_v6 = strchr(options->host, ':') && options->host[0] != '[';
    snprintf(address, ADDRESS_SIZE, "%s%.280s%s:%u", bare_v6 ? "[" : "", options->host,
             bare_v6 ? "]" : "", options->port ? options->port : TOW_LISTENER_PORT);
    return address;
}

static const char *label_of(const struct nx_options *options)
{
    return options && options->label && *options->label ? options->label : NULL;
}

/* With neither a listener nor a store, NIXL blames the arguments. */
static nx_status queued(tow_status status)
{
    return status == TOW_ERR_UNSUPPORTED ? NX_INVALID_PARAM : nx_status_of(status);
}

nx_status nx_metadata_send(struct nx_agent *agent, const tow_list *regions,
                           const struct nx_options *options)
{
    char text[ADDRESS_SIZE];
    const char *listener = listener_of(options, text), *label = regions ? label_of(options) : NULL;
    if (regions && !listener && !label)
        return tow_fail(NX_INVALID_PARAM, "partial metadata needs a listener's address or a label");
    tow_bytes blob = {0};
    nx_status status = nx_metadata_get(agent, regions, options, &blob);
    if (status == NX_SUCCESS)
        status = queued(listener ? tow_discovery_send(agent->discovery, listener, &blob)
                                 : tow_discovery_publish(agent->discovery, label, &blob));
    tow_bytes_free(&blob);
    return status;
}

nx_status nx_metadata_fetch(struct nx_agent *agent, const char *peer,
                            const struct nx_options *options)
{
    char text[ADDRESS_SIZE];
    const char *listener = listener_of(options, text);
    return queued(listener ? tow_discovery_fetch(agent->discovery, listener)
                           : tow_discovery_lookup(agent->discovery, peer, label_of(options)));
}

nx_status nx_metadata_withdraw(struct nx_agent *agent, const struct nx_options *options)
{
    char text[ADDRESS_SIZE];
    const char *listener = listener_of(options, text);
    return queued(listener ? tow_discovery_withdraw(agent->discovery, listener)
                           : tow_discovery_unpublish(agent->discovery));
}
