/* The native API's agent. */
#include "ext.h"

TAKES_TUPLE(agent_create)
{
    const char *name;
    PyObject *dict, *result = NULL;
    struct settings settings = {0};
    struct handle *handle = NULL;
    if (PyArg_ParseTuple(args, "O&O!", to_text, &name, &PyDict_Type, &dict) &&
        settings_read(dict, &settings))
        handle = handle_new(AGENT);
    if (handle)
        result =
            native_result(WITHOUT_GIL(tow_agent_create(name, settings.at, &handle->agent)), handle);
    settings_release(&settings);
    return result;
}

PyObject *companion_create(PyObject *args, enum handle_kind kind,
                           tow_status (*start)(tow_agent *, const tow_setting *, struct handle *))
{
    PyObject *owner, *dict, *result = NULL;
    tow_agent *agent;
    struct settings settings = {0};
    struct handle *handle = NULL;
    if (PyArg_ParseTuple(args, "OO!", &owner, &PyDict_Type, &dict) && to_agent(owner, &agent) &&
        settings_read(dict, &settings))
        handle = handle_new(kind);
    if (handle) {
        handle->owner = Py_NewRef(owner);
        result = native_result(WITHOUT_GIL(start(agent, settings.at, handle)), handle);
    }
    settings_release(&settings);
    return result;
}

TAKES_TUPLE(agent_wind_down)
{
    tow_agent *agent;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&i", to_agent, &agent, &timeout_ms))
        return NULL;
    return native_result(WITHOUT_GIL(tow_agent_wind_down(agent, timeout_ms)), NULL);
}

TAKES_OBJECT(agent_close)
{
    tow_agent *agent;
    if (!to_agent(object, &agent))
        return NULL;
    struct tow_fault fault = tow_fault_of(WITHOUT_GIL(tow_agent_close(agent)));
    handles_free_ended();
    return native_result(tow_fault_raise(&fault), NULL);
}

TAKES_OBJECT(agent_fd)
{
    tow_agent *agent;
    return to_agent(object, &agent) ? PyLong_FromLong(tow_agent_fd(agent)) : NULL;
}

TAKES_OBJECT(agent_clear_fd)
{
    tow_agent *agent;
    if (!to_agent(object, &agent))
        return NULL;
    tow_agent_clear_fd(agent);
    Py_RETURN_NONE;
}

PyObject *route_object(const tow_route_info *route)
{
    return Py_BuildValue("sNN", route->name, PyBool_FromLong(route->usable),
                         text_object(route->reason));
}

TAKES_OBJECT(agent_routes)
{
    tow_agent *agent;
    PyObject *routes = to_agent(object, &agent) ? PyList_New(0) : NULL;
    tow_route_info route;
    for (size_t i = 0; routes && tow_agent_route(agent, i, &route) == TOW_OK; i++)
        append_new(&routes, route_object(&route));
    return routes;
}

TAKES_OBJECT(cache_stats)
{
    tow_agent *agent;
    tow_cache_stats found = {.size = sizeof(found)};
    if (!to_agent(object, &agent))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_cache_query(agent, &found));
    if (status != TOW_OK)
        return native_result(status, NULL);
    return Py_BuildValue("kkkkkk", found.hits, found.misses, found.evictions, found.invalidations,
                         found.regions, found.bytes);
}

TAKES_TUPLE(register)
{
    tow_agent *agent;
    tow_list *list;
    unsigned flags;
    if (!PyArg_ParseTuple(args, "O&O&I", to_agent, &agent, to_list, &list, &flags))
        return NULL;
    return native_result(WITHOUT_GIL(tow_register_list(agent, list, flags)), NULL);
}

TAKES_TUPLE(deregister)
{
    tow_agent *agent;
    tow_list *list;
    if (!PyArg_ParseTuple(args, "O&O&", to_agent, &agent, to_list, &list))
        return NULL;
    return native_result(WITHOUT_GIL(tow_deregister_list(agent, list)), NULL);
}

TAKES_TUPLE(metadata_export)
{
    tow_agent *agent;
    tow_list *regions;
    tow_bytes blob;
    if (!PyArg_ParseTuple(args, "O&O&", to_agent, &agent, to_optional_list, &regions))
        return NULL;
    tow_status status = WITHOUT_GIL(
        regions ? tow_metadata_export_partial(agent, regions, TOW_EXPORT_CONNECTION, &blob)
                : tow_metadata_export(agent, &blob));
    return status == TOW_OK ? take_bytes(&blob) : native_result(status, NULL);
}

TAKES_TUPLE(peer_load)
{
    tow_agent *agent;
    Py_buffer blob;
    char name[TOW_NAME_MAX + 1];
    if (!PyArg_ParseTuple(args, "O&y*", to_agent, &agent, &blob))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_peer_load(agent, blob.buf, (size_t)blob.len, name));
    PyBuffer_Release(&blob);
    return status == TOW_OK ? text_object(name) : native_result(status, NULL);
}

static PyObject *with_peer(PyObject *args, tow_status (*call)(tow_agent *, const char *))
{
    tow_agent *agent;
    const char *peer;
    if (!PyArg_ParseTuple(args, "O&O&", to_agent, &agent, to_optional_text, &peer))
        return NULL;
    return native_result(WITHOUT_GIL(call(agent, peer)), NULL);
}

static tow_status check_peer(tow_agent *agent, const char *peer)
{
    return tow_peer_check(agent, peer, NULL);
}

TAKES_TUPLE(peer_check)
{
    return with_peer(args, check_peer);
}

TAKES_TUPLE(peer_connect)
{
    return with_peer(args, tow_peer_connect);
}

TAKES_TUPLE(peer_invalidate)
{
    return with_peer(args, tow_peer_invalidate);
}

TAKES_TUPLE(peer_watch)
{
    return with_peer(args, tow_peer_watch);
}

/* Gives the number with which to go on waiting, or 0 once the peer has answered. */
TAKES_TUPLE(peer_ping)
{
    tow_agent *agent;
    const char *peer;
    uint64_t ping;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&O&O&i", to_agent, &agent, to_text, &peer, to_u64, &ping,
                          &timeout_ms))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_peer_ping_step(agent, peer, NULL, &ping, timeout_ms));
    return status == TOW_PENDING ? PyLong_FromUnsignedLong(ping) : native_result(status, NULL);
}

TAKES_TUPLE(departure_take)
{
    tow_agent *agent;
    int timeout_ms;
    tow_departure gone;
    if (!PyArg_ParseTuple(args, "O&i", to_agent, &agent, &timeout_ms))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_departure_take(agent, timeout_ms, &gone));
    if (status == TOW_PENDING)
        Py_RETURN_NONE;
    if (status != TOW_OK)
        return native_result(status, NULL);
    return Py_BuildValue("NiN", text_object(gone.peer), gone.status, text_object(gone.reason));
}

TAKES_TUPLE(peer_fence)
{
    tow_agent *agent;
    const char *peer;
    int hold;
    if (!PyArg_ParseTuple(args, "O&O&p", to_agent, &agent, to_text, &peer, &hold))
        return NULL;
    return native_result(WITHOUT_GIL(tow_peer_fence(agent, peer, hold ? TOW_FENCE_HOLD : 0)), NULL);
}

TAKES_TUPLE(notify)
{
    tow_agent *agent;
    const char *peer;
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "O&O&s*", to_agent, &agent, to_optional_text, &peer, &data))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_notify(agent, peer, data.buf, (size_t)data.len));
    PyBuffer_Release(&data);
    return native_result(status, NULL);
}

TAKES_TUPLE(notify_flush)
{
    tow_agent *agent;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&i", to_agent, &agent, &timeout_ms))
        return NULL;
    return native_result(WITHOUT_GIL(tow_notify_flush(agent, timeout_ms)), NULL);
}

PyObject *take_notifications(tow_agent *agent, Py_ssize_t most, int timeout_ms, tow_status *status)
{
    PyObject *taken = PyList_New(0);
    *status = TOW_OK;
    for (Py_ssize_t i = 0; taken && i < most; i++) {
        tow_notification *one;
        tow_status next = i == 0 ? WITHOUT_GIL(tow_notification_take(agent, timeout_ms, &one))
                                 : tow_notification_take(agent, 0, &one);
        if (next != TOW_OK) {
            *status = i ? TOW_OK : next;
            break;
        }
        append_new(&taken, Py_BuildValue("Ny#", text_object(one->sender), one->data,
                                         (Py_ssize_t)one->size));
        tow_notification_free(one);
    }
    return taken;
}

TAKES_TUPLE(notifications_take)
{
    tow_agent *agent;
    Py_ssize_t most;
    int timeout_ms;
    tow_status status;
    if (!PyArg_ParseTuple(args, "O&ni", to_agent, &agent, &most, &timeout_ms))
        return NULL;
    PyObject *taken = take_notifications(agent, most, timeout_ms, &status);
    return taken ? native_result(status, taken) : NULL;
}
