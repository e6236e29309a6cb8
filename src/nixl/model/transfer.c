#include "nixl/model/transfer.h"

#include "base/error.h"

/* Storage may be given as either side of a request to the agent itself. The engine takes it as the
 * remote side, and the operation stays: as in NIXL, a READ reads the storage wherever it stands. */
static bool sides_swap(tow_memory local, tow_memory remote)
{
    return tow_is_storage(local) && !tow_is_storage(remote);
}

/* A storage backend does not move memory to memory. */
static nx_status remote_backends_for(const struct nx_agent *agent, const struct nx_options *options,
                                     tow_memory type, unsigned *backends)
{
    nx_status status = nx_backends_for(agent, options, type, backends);
    for (unsigned i = 0; !tow_is_storage(type) && i < NX_PLUGINS; i++)
        *backends &= ~((unsigned)!nx_plugins[i]->remote << i);
    if (status == NX_SUCCESS && !*backends)
        return tow_fail(NX_NOT_FOUND,
                        "memory as the remote side needs the UCX backend, or LIBFABRIC");
    return status;
}

nx_status nx_prepare(struct nx_agent *agent, const char *peer, const tow_list *list,
                     const struct nx_options *options, struct nx_prepared *prepared)
{
    prepared->initiator = !*peer;
    prepared->own = !*peer || !nx_peer_name(agent, peer);
    nx_status status = nx_backends_for(agent, options, tow_list_type(list), &prepared->backends);
    prepared->type = tow_list_type(list);
    if (status != NX_SUCCESS)
        return status;
    if (tow_list_count(list) == 0)
        return tow_fail(NX_NOT_FOUND, "the list is empty");
    tow_status result = tow_prepare(agent->agent, *peer ? nx_peer_name(agent, peer) : NULL, list,
                                    &prepared->prepared);
    return result == TOW_ERR_INVALID ? NX_NOT_FOUND : nx_status_of(result);
}

static unsigned flags_of(const struct nx_options *options)
{
    return options && options->skip_merge ? TOW_REQUEST_NO_MERGE : 0;
}

static tow_status set_notification(tow_request *request, const struct nx_options *options)
{
    const void *data = options->notification.data ? options->notification.data : "";
    return tow_request_set_notification(request, options->notifies ? data : NULL,
                                        options->notification.size);
}

/* An object is in the store whose backend registered it, so the request must allow that one. */
static tow_status match_store(tow_request *request, unsigned *backends)
{
    const char *route = tow_request_route(request);
    for (unsigned i = 0; i < NX_PLUGINS; i++) {
        if (!nx_plugins[i]->route || strcmp(nx_plugins[i]->route, route) != 0)
            continue;
        if (!(*backends >> i & 1))
            return tow_fail(TOW_ERR_NOT_REGISTERED, "the objects are registered with %s alone",
                            nx_plugins[i]->name);
        *backends = 1u << i;
    }
    return TOW_OK;
}

static nx_status finish(const struct nx_agent *agent, tow_status status, unsigned backends,
                        const struct nx_options *options, struct nx_request *request)
{
    bool made = status == TOW_OK;
    if (made && (backends & NX_OBJECT_STORES) &&
        (agent->backends & NX_OBJECT_STORES) == NX_OBJECT_STORES)
        status = match_store(request->request, &backends);
    if (status == TOW_OK && options && options->notifies)
        status = set_notification(request->request, options);
    if (made && status != TOW_OK) {
        tow_request_release(request->request);
        request->request = NULL;
    }
    request->backend = (unsigned)__builtin_ctz(backends);
    request->telemetry = agent->telemetry;
    return nx_status_of(status);
}

nx_status nx_request_make(struct nx_agent *agent, int operation, struct nx_indices local,
                          struct nx_indices remote, const struct nx_options *options,
                          struct nx_request *request)
{
    unsigned backends = local.list->backends & remote.list->backends;
    backends &= options && options->backends ? options->backends : ~0u;
    if (!local.list->initiator || remote.list->initiator)
        return tow_fail(NX_INVALID_PARAM, "the local list must be prepared under the empty name, "
                                          "and the remote list under its agent's");
    if (local.count == 0 || local.count != remote.count || !local.at || !remote.at)
        return tow_fail(NX_INVALID_PARAM, "there are %zu local and %zu remote indices", local.count,
                        remote.count);
    if (remote.list->own && sides_swap(local.list->type, remote.list->type)) {
        struct nx_indices storage = local;
        local = remote;
        remote = storage;
    }
    unsigned able = 0;
    remote_backends_for(agent, options, remote.list->type, &able);
    if (!(backends &= able))
        return tow_fail(NX_INVALID_PARAM, "the two lists have no backend in common");
    request->from_prepared = true;
    return finish(agent,
                  tow_request_select((tow_direction)operation, local.list->prepared, local.at,
                                     remote.list->prepared, remote.at, local.count,
                                     flags_of(options), &request->request),
                  backends, options, request);
}

nx_status nx_request_create(struct nx_agent *agent, int operation, const tow_list *local,
                            const tow_list *remote, const char *peer,
                            const struct nx_options *options, struct nx_request *request)
{
    size_t count = tow_list_count(local);
    if (count != tow_list_count(remote))
        return tow_fail(NX_INVALID_PARAM, "the local list has %zu blocks and the remote list %zu",
                        count, tow_list_count(remote));
    if (sides_swap(tow_list_type(local), tow_list_type(remote)) && !nx_peer_name(agent, peer)) {
        const tow_list *storage = local;
        local = remote;
        remote = storage;
    }
    unsigned here, there;
    if (nx_backends_for(agent, options, tow_list_type(local), &here) != NX_SUCCESS ||
        remote_backends_for(agent, options, tow_list_type(remote), &there) != NX_SUCCESS)
        return NX_NOT_FOUND;
    if (count == 0 || !(here & there))
        return tow_fail(NX_NOT_FOUND,
                        count ? "no backend serves both lists" : "the lists are empty");
    request->from_prepared = false;
    return finish(agent,
                  tow_request_create(agent->agent, (tow_direction)operation, local,
                                     nx_peer_name(agent, peer), remote, flags_of(options),
                                     &request->request),
                  here & there, options, request);
}

nx_status nx_request_post(const struct nx_request *request, const struct nx_options *options)
{
    tow_status status = options ? set_notification(request->request, options) : TOW_OK;
    if (status == TOW_OK)
        status = tow_request_post(request->request);
    if (status == TOW_OK && nx_plugins[request->backend]->posts_never_finish)
        return NX_IN_PROG;
    return nx_status_of(status);
}

/* Callers divide by durations. */
static uint64_t whole_microseconds(uint64_t ns)
{
    return tow_max((ns + TOW_US - 1) / TOW_US, 1);
}

nx_status nx_request_estimate(const struct nx_request *request, int64_t *duration_us,
                              int64_t *margin_us)
{
    uint64_t duration = 0, margin = 0;
    tow_status status = tow_request_estimate(request->request, &duration, &margin);
    *duration_us = (int64_t)whole_microseconds(duration);
    *margin_us = (int64_t)whole_microseconds(margin);
    return nx_status_of(status);
}

nx_status nx_request_telemetry(const struct nx_request *request, struct nx_telemetry *out)
{
    if (!request->telemetry)
        return tow_fail(NX_NO_TELEMETRY, "telemetry is off; set NIXL_TELEMETRY_ENABLE");
    tow_telemetry telemetry = {.size = sizeof(telemetry)};
    tow_status status = tow_request_telemetry(request->request, &telemetry);
    if (status == TOW_OK)
        *out = (struct nx_telemetry){
            telemetry.start_ns / TOW_US, whole_microseconds(telemetry.post_ns),
            whole_microseconds(telemetry.transfer_ns), telemetry.bytes,
            request->from_prepared ? telemetry.merged_blocks : telemetry.blocks};
    return nx_status_of(status);
}
