/* The calls that start from an agent and a peer's name, and lead to prepared lists or requests. */
#include "agent/agent.h"

#include "requests/request.h"
#include "towline/peer.h"

/* With a NULL list this only looks for the peer. */
static tow_status find_and_prepare(tow_agent *agent, const char *name, const tow_list *list,
                                   tow_prepared **prepared)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    struct tow_peer *peer;
    status = tow_peer_find(&agent->peers, name, &peer);
    if (status == TOW_OK) {
        status = list ? tow_prepared_create(&agent->requests, peer, list, NULL, prepared) : TOW_OK;
        tow_ref_put(&peer->ref);
    }
    return tow_agent_leave(agent, status);
}

tow_status tow_prepare(tow_agent *agent, const char *peer, const tow_list *list,
                       tow_prepared **prepared)
{
    if (!agent || !list || !prepared)
        return tow_fail_null();
    return find_and_prepare(agent, peer, list, prepared);
}

tow_status tow_peer_check(tow_agent *agent, const char *peer, const tow_list *list)
{
    if (!agent)
        return tow_fail_null();
    tow_prepared *prepared = NULL;
    tow_status status = find_and_prepare(agent, peer, list, &prepared);
    tow_prepared_release(prepared);
    return status;
}

tow_status tow_request_create(tow_agent *agent, tow_direction direction, const tow_list *local,
                              const char *peer, const tow_list *remote, unsigned flags,
                              tow_request **request)
{
    if (!agent || !local || !remote || !request)
        return tow_fail_null();
    tow_prepared *here = NULL, *there = NULL;
    tow_status status = tow_prepare(agent, peer, remote, &there);
    if (status == TOW_OK)
        status = flags & TOW_REQUEST_UNREGISTERED ? tow_prepare_unregistered(local, there, &here)
                                                  : tow_prepare(agent, NULL, local, &here);
    flags &= ~(unsigned)TOW_REQUEST_UNREGISTERED;
    size_t count = tow_prepared_count(here);
    if (status == TOW_OK && count != tow_prepared_count(there))
        status = tow_fail(TOW_ERR_MISMATCH, "the local list has %zu blocks and the remote list %zu",
                          count, tow_prepared_count(there));
    if (status == TOW_OK)
        status = tow_request_select(direction, here, NULL, there, NULL, count, flags, request);
    tow_prepared_release(here);
    tow_prepared_release(there);
    return status;
}

/* An empty request opens the best route, and an empty batch behind it the way for notifications. */
static tow_status connect_for(tow_agent *agent, const char *peer, tow_memory type)
{
    tow_list *nothing = NULL;
    tow_request *request = NULL;
    tow_status status = tow_list_create(type, &nothing);
    if (status == TOW_OK)
        status = tow_request_create(agent, TOW_READ, nothing, peer, nothing, 0, &request);
    if (status == TOW_OK) {
        request->notifies = request->connects = true;
        tow_request_post(request);
        status = tow_request_wait(request, TOW_FOREVER);
    }
    tow_request_release(request);
    tow_list_destroy(nothing);
    return status;
}

/* It tries GPU memory too, since the only permitted route may be one between GPUs. */
tow_status tow_peer_connect(tow_agent *agent, const char *peer)
{
    struct tow_fault fault = tow_fault_of(connect_for(agent, peer, TOW_MEM_HOST));
    tow_status status = fault.status == TOW_ERR_NO_ROUTE ? connect_for(agent, peer, TOW_MEM_CUDA)
                                                         : TOW_ERR_NO_ROUTE;
    return status == TOW_ERR_NO_ROUTE ? tow_fault_raise(&fault) : status;
}
