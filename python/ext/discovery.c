#include "ext.h"

static int to_discovery(PyObject *object, void *discovery)
{
    return to_held(object, DISCOVERY, discovery);
}

static tow_status start_discovery(tow_agent *agent, const tow_setting *settings,
                                  struct handle *handle)
{
    return tow_discovery_create(agent, settings, &handle->discovery);
}

TAKES_TUPLE(discovery_create)
{
    return companion_create(args, DISCOVERY, start_discovery);
}

TAKES_OBJECT(discovery_port)
{
    tow_discovery *discovery;
    return to_discovery(object, &discovery) ? PyLong_FromLong(tow_discovery_port(discovery)) : NULL;
}

static tow_status queue(tow_discovery *discovery, const char *verb, const char *first,
                        const char *second, const tow_bytes *blob)
{
    if (strcmp(verb, "send") == 0)
        return tow_discovery_send(discovery, first, blob);
    if (strcmp(verb, "fetch") == 0)
        return tow_discovery_fetch(discovery, first);
    if (strcmp(verb, "withdraw") == 0)
        return tow_discovery_withdraw(discovery, first);
    if (strcmp(verb, "publish") == 0)
        return tow_discovery_publish(discovery, first, blob);
    if (strcmp(verb, "lookup") == 0)
        return tow_discovery_lookup(discovery, first, second);
    if (strcmp(verb, "unpublish") == 0)
        return tow_discovery_unpublish(discovery);
    return tow_fail(TOW_ERR_INVALID, "discovery cannot \"%s\"", verb);
}

TAKES_TUPLE(discovery_queue)
{
    tow_discovery *discovery;
    const char *verb, *first, *second;
    char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O&szzz#", to_discovery, &discovery, &verb, &first, &second, &data,
                          &size))
        return NULL;
    tow_bytes blob = {data, (size_t)size};
    return native_result(WITHOUT_GIL(queue(discovery, verb, first, second, data ? &blob : NULL)),
                         NULL);
}

TAKES_TUPLE(discovery_flush)
{
    tow_discovery *discovery;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&i", to_discovery, &discovery, &timeout_ms))
        return NULL;
    return native_result(WITHOUT_GIL(tow_discovery_flush(discovery, timeout_ms)), NULL);
}
