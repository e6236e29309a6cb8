/* The native API's agent. */
#include "ext.h"

static PyObject *agent_create(PyObject *module, PyObject *args)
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

static PyObject *agent_wind_down(PyObject *module, PyObject *args)
{
    tow_agent *agent;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&i", to_agent, &agent, &timeout_ms))
        return NULL;
    return native_result(WITHOUT_GIL(tow_agent_wind_down(agent, timeout_ms)), NULL);
}

static PyObject *agent_close(PyObject *module, PyObject *object)
{
    tow_agent *agent;
    if (!to_agent(object, &agent))
        return NULL;
    struct tow_fault fault = {0};
    tow_fault_keep(&fault, WITHOUT_GIL(tow_agent_close(agent)));
    handles_free_ended();
    return native_result(tow_fault_raise(&fault), NULL);
}

static PyObject *agent_fd(PyObject *module, PyObject *object)
{
    tow_agent *agent;
    return to_agent(object, &agent) ? PyLong_FromLong(tow_agent_fd(agent)) : NULL;
}

static PyObject *agent_clear_fd(PyObject *module, PyObject *object)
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

static PyObject *agent_routes(PyObject *module, PyObject *object)
{
    tow_agent *agent;
    PyObject *routes = to_agent(object, &agent) ? PyList_New(0) : NULL;
    tow_route_info route;
    for (size_t i = 0; routes && tow_agent_route(agent, i, &route) == TOW_OK; i++)
        append_new(&routes, route_object(&route));
    return routes;
}

static PyObject *cache_stats(PyObject *module, PyObject *object)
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

static PyObject *register_list(PyObject *module, PyObject *args)
{
    tow_agent *agent;
    tow_list *list;
    unsigned flags;
    if (!PyArg_ParseTuple(args, "O&O&I", to_agent, &agent, to_list, &list, &flags))
        return NULL;
    return native_result(WITHOUT_GIL(tow_register_list(agent, list, flags)), NULL);
}

static PyObject *deregister_list(PyObject *module, PyObject *args)
{
    tow_agent *agent;
    tow_list *list;
    if (!PyArg_ParseTuple(args, "O&O&", to_agent, &agent, to_list, &list))
        return NULL;
    return native_result(WITHOUT_GIL(tow_deregister_list(agent, list)), NULL);
}

static PyObject *metadata_export(PyObject *module, PyObject *args)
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

static PyObject *peer_load(PyObject *module, PyObject *args)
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

static PyObject *peer_check(PyObject *module, PyObject *args)
{
    return with_peer(args, check_peer);
}

static PyObject *peer_connect(PyObject *module, PyObject *args)
{
    return with_peer(args, tow_peer_connect);
}

static PyObject *peer_invalidate(PyObject *module, PyObject *args)
{
    return with_peer(args, tow_peer_invalidate);
}

static PyObject *peer_watch(PyObject *module, PyObject *args)
{
    return with_peer(args, tow_peer_watch);
}

/* Gives the number with which to go on waiting, or 0 once the peer has answered. */
static PyObject *peer_ping(PyObject *module, PyObject *args)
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

static PyObject *departure_take(PyObject *module, PyObject *args)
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

static PyObject *peer_fence(PyObject *module, PyObject *args)
{
    tow_agent *agent;
    const char *peer;
    int hold;
    if (!PyArg_ParseTuple(args, "O&O&p", to_agent, &agent, to_text, &peer, &hold))
        return NULL;
    return native_result(WITHOUT_GIL(tow_peer_fence(agent, peer, hold ? TOW_FENCE_HOLD : 0)), NULL);
}

static PyObject *notify(PyObject *module, PyObject *args)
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

static PyObject *notify_flush(PyObject *module, PyObject *args)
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

static PyObject *notifications_take(PyObject *module, PyObject *args)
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

PyMethodDef agent_functions[] = {
    {"agent_create", agent_create, METH_VARARGS},
    {"agent_wind_down", agent_wind_down, METH_VARARGS},
    {"agent_close", agent_close, METH_O},
    {"agent_fd", agent_fd, METH_O},
    {"agent_clear_fd", agent_clear_fd, METH_O},
    {"agent_routes", agent_routes, METH_O},
    {"cache_stats", cache_stats, METH_O},
    {"register", register_list, METH_VARARGS},
    {"deregister", deregister_list, METH_VARARGS},
    {"metadata_export", metadata_export, METH_VARARGS},
    {"peer_load", peer_load, METH_VARARGS},
    {"peer_check", peer_check, METH_VARARGS},
    {"peer_connect", peer_connect, METH_VARARGS},
    {"peer_invalidate", peer_invalidate, METH_VARARGS},
    {"peer_ping", peer_ping, METH_VARARGS},
    {"peer_watch", peer_watch, METH_VARARGS},
    {"departure_take", departure_take, METH_VARARGS},
    {"peer_fence", peer_fence, METH_VARARGS},
    {"notify", notify, METH_VARARGS},
    {"notify_flush", notify_flush, METH_VARARGS},
    {"notifications_take", notifications_take, METH_VARARGS},
    {NULL},
};
