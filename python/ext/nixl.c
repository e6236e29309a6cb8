/* NIXL's semantics, for the nixl package. A set of backends is an int with a bit for each. */
#include "ext.h"

#include "base/log.h"
#include "nixl/model/metadata.h"
#include "nixl/model/pickled.h"
#include "nixl/model/transfer.h"

static void destroy_agent(void *agent)
{
    (void)WITHOUT_GIL(nx_agent_destroy(agent));
}

static void destroy_prepared(void *prepared)
{
    tow_prepared_release(((struct nx_prepared *)prepared)->prepared);
}

static void destroy_request(void *request)
{
    tow_request_detach(((struct nx_request *)request)->request);
}

static int to_nx_agent(PyObject *object, void *agent)
{
    return (*(struct nx_agent **)agent = extra_of(object, destroy_agent)) != NULL;
}

static int to_nx_prepared(PyObject *object, void *prepared)
{
    return (*(struct nx_prepared **)prepared = extra_of(object, destroy_prepared)) != NULL;
}

static int to_nx_request(PyObject *object, void *request)
{
    return (*(struct nx_request **)request = extra_of(object, destroy_request)) != NULL;
}

static struct handle *new_request(void)
{
    return handle_new_with(FOREIGN, sizeof(struct nx_request), destroy_request);
}

/* The handle also serves the native functions, such as the one that winds an agent down. */
TAKES_TUPLE(nx_create)
{
    const char *name;
    int listen, telemetry;
    unsigned short port;
    if (!PyArg_ParseTuple(args, "O&pHp", to_text, &name, &listen, &port, &telemetry))
        return NULL;
    struct nx_config config = {.listen = listen, .telemetry = telemetry, .port = port};
    struct handle *handle = handle_new_with(AGENT, sizeof(struct nx_agent), destroy_agent);
    if (!handle)
        return NULL;
    struct nx_agent *agent = (void *)handle->extra;
    nx_status status = WITHOUT_GIL(nx_agent_init(agent, name, &config));
    handle->agent = agent->agent;
    return nixl_result(status, handle);
}

static PyObject *params_object(const struct nx_params *params)
{
    PyObject *pairs = PyList_New(0);
    for (size_t i = 0; i < params->count; i++)
        append_new(&pairs, Py_BuildValue("NN", text_object(params->at[i].key),
                                         text_object(params->at[i].value)));
    return pairs;
}

TAKES_TUPLE(nx_plugin_names)
{
    PyObject *names = PyList_New(0);
    for (size_t i = 0; i < NX_PLUGINS; i++)
        append_new(&names, text_object(nx_plugins[i]->name));
    return names;
}

TAKES_OBJECT(nx_plugin_params)
{
    const char *name;
    unsigned number;
    if (!to_text(object, &name))
        return NULL;
    if (nx_plugin_find(name, &number) != NX_SUCCESS)
        return nixl_result(NX_NOT_FOUND, NULL);
    return Py_BuildValue("NI", params_object(&nx_plugins[number]->defaults),
                         nx_plugins[number]->memory_types);
}

TAKES_TUPLE(nx_backend_params)
{
    struct nx_agent *agent;
    unsigned backend;
    if (!PyArg_ParseTuple(args, "O&I", to_nx_agent, &agent, &backend))
        return NULL;
    if (nx_backend_check(agent, backend) != NX_SUCCESS)
        return nixl_result(NX_INVALID_PARAM, NULL);
    return Py_BuildValue("NI", params_object(&agent->params[backend]),
                         nx_plugins[backend]->memory_types);
}

TAKES_TUPLE(nx_backend)
{
    struct nx_agent *agent;
    const char *name;
    PyObject *dict, *result = NULL;
    struct settings given = {0};
    unsigned backend;
    if (PyArg_ParseTuple(args, "O&O&O!", to_nx_agent, &agent, to_text, &name, &PyDict_Type,
                         &dict) &&
        settings_read(dict, &given)) {
        struct nx_params params = {given.at, given.count};
        nx_status status = WITHOUT_GIL(nx_backend_create(agent, name, &params, &backend));
        result = status == NX_SUCCESS ? PyLong_FromLong(backend) : nixl_result(status, NULL);
    }
    settings_release(&given);
    return result;
}

TAKES_TUPLE(nx_query)
{
    struct nx_agent *agent;
    tow_list *given, *list = NULL;
    struct nx_options options = {0};
    if (!PyArg_ParseTuple(args, "O&O&I", to_nx_agent, &agent, to_list, &given, &options.backends))
        return NULL;
    if (tow_list_copy(given, TOW_LIST_REGISTRATION, &list) !=
        TOW_OK) /* its length must hold still */
        return PyErr_NoMemory();
    size_t count = tow_list_count(list);
    struct nx_answer *answers = calloc(count + 1, sizeof(*answers));
    nx_status status = answers ? WITHOUT_GIL(nx_query(agent, list, &options, answers))
                               : nx_status_of(tow_fail_memory());
    PyObject *result = status == NX_SUCCESS ? PyList_New(0) : nixl_result(status, NULL);
    for (size_t i = 0; answers && i < count; i++) {
        if (result)
            append_new(&result,
                       answers[i].exists ? params_object(&answers[i].params) : Py_NewRef(Py_None));
        nx_params_free(&answers[i].params);
    }
    free(answers);
    tow_list_destroy(list);
    return result;
}

TAKES_TUPLE(nx_connect)
{
    struct nx_agent *agent;
    const char *peer;
    if (!PyArg_ParseTuple(args, "O&O&", to_nx_agent, &agent, to_text, &peer))
        return NULL;
    return nixl_result(WITHOUT_GIL(nx_connect(agent, peer)), NULL);
}

TAKES_VECTOR(nx_registration)
{
    struct nx_agent *agent;
    tow_list *list;
    struct nx_options options = {0};
    if (!has_count(count, 4) || !to_nx_agent(args[0], &agent) || !to_list(args[1], &list) ||
        !to_unsigned(args[2], &options.backends))
        return NULL;
    bool adding = args[3] == Py_True;
    return nixl_result(WITHOUT_GIL((adding ? nx_register : nx_deregister)(agent, list, &options)),
                       NULL);
}

TAKES_VECTOR(nx_prepare)
{
    struct nx_agent *agent;
    const char *peer;
    tow_list *list;
    struct nx_options options = {0};
    if (!has_count(count, 4) || !to_nx_agent(args[0], &agent) || !to_text(args[1], &peer) ||
        !to_list(args[2], &list) || !to_unsigned(args[3], &options.backends))
        return NULL;
    struct handle *handle = handle_new_with(FOREIGN, sizeof(struct nx_prepared), destroy_prepared);
    return handle ? nixl_result(
                        WITHOUT_GIL(nx_prepare(agent, peer, list, &options, (void *)handle->extra)),
                        handle)
                  : NULL;
}

/* In Python an empty notification is none. */
static struct nx_options *noted(struct nx_options *options, const Py_buffer *note)
{
    options->notification = (tow_bytes){note->buf, (size_t)note->len};
    options->notifies = note->len > 0;
    return options;
}

/* Callers catch a failed transfer's exception and drop its cause, since NIXL's has none. */
static PyObject *transfer_result(const char *call, nx_status status, void *result)
{
    if (status < 0)
        tow_log(TOW_LOG_ERROR, "%s: %s", call, tow_last_error());
    return nixl_result(status, result);
}

TAKES_VECTOR(nx_make)
{
    struct nx_agent *agent;
    unsigned operation;
    struct nx_prepared *local, *remote;
    PyObject *result = NULL;
    struct nx_options options = {0};
    Py_buffer note;
    int skip_merge = has_count(count, 9) ? PyObject_IsTrue(args[8]) : -1;
    if (skip_merge < 0 || !to_nx_agent(args[0], &agent) || !to_unsigned(args[1], &operation) ||
        !to_nx_prepared(args[2], &local) || !to_nx_prepared(args[4], &remote) ||
        !to_unsigned(args[7], &options.backends) || !PyArg_Parse(args[6], "s*", &note))
        return NULL;
    options.skip_merge = skip_merge;
    struct indices here = {0}, there = {0};
    struct handle *handle =
        indices_read(args[3], &here) && indices_read(args[5], &there) ? new_request() : NULL;
    if (handle)
        result = transfer_result(
            "makeXferReq",
            WITHOUT_GIL(nx_request_make(agent, (int)operation,
                                        (struct nx_indices){local, here.at, here.count},
                                        (struct nx_indices){remote, there.at, there.count},
                                        noted(&options, &note), (void *)handle->extra)),
            handle);
    PyBuffer_Release(&note);
    indices_release(&here);
    indices_release(&there);
    return result;
}

TAKES_TUPLE(nx_pair)
{
    struct nx_agent *agent;
    int operation;
    tow_list *local, *remote;
    const char *peer;
    struct nx_options options = {0};
    Py_buffer note;
    if (!PyArg_ParseTuple(args, "O&iO&O&O&s*I", to_nx_agent, &agent, &operation, to_list, &local,
                          to_list, &remote, to_text, &peer, &note, &options.backends))
        return NULL;
    struct handle *handle = new_request();
    nx_status status =
        handle ? WITHOUT_GIL(nx_request_create(agent, operation, local, remote, peer,
                                               noted(&options, &note), (void *)handle->extra))
               : NX_SUCCESS;
    PyBuffer_Release(&note);
    return handle ? transfer_result("createXferReq", status, handle) : NULL;
}

TAKES_TUPLE(nx_post)
{
    struct nx_request *request;
    struct nx_options options = {0};
    Py_buffer note;
    if (!PyArg_ParseTuple(args, "O&s*", to_nx_request, &request, &note))
        return NULL;
    nx_status status =
        WITHOUT_GIL(nx_request_post(request, note.len ? noted(&options, &note) : NULL));
    PyBuffer_Release(&note);
    return transfer_result("postXferReq", status, NULL);
}

TAKES_OBJECT(nx_poll)
{
    struct nx_request *request;
    if (!to_nx_request(object, &request))
        return NULL;
    return transfer_result("getXferStatus",
                           nx_status_of(WITHOUT_GIL(tow_request_status(request->request))), NULL);
}

TAKES_OBJECT(nx_release)
{
    struct nx_request *request;
    if (!to_nx_request(object, &request))
        return NULL;
    /* Another thread may be inside a call on it, so the request is only stopped here. */
    (void)WITHOUT_GIL((tow_request_stop(request->request), 0));
    Py_RETURN_NONE;
}

TAKES_OBJECT(nx_estimate)
{
    struct nx_request *request;
    int64_t duration, margin;
    if (!to_nx_request(object, &request))
        return NULL;
    nx_status status = nx_request_estimate(request, &duration, &margin);
    return status == NX_SUCCESS ? Py_BuildValue("ll", duration, margin) : nixl_result(status, NULL);
}

/* Fills an instance of the given subclass of tuple, which is quicker than converting to it. */
TAKES_VECTOR(nx_telemetry)
{
    struct nx_request *request;
    struct nx_telemetry found = {0};
    if (!has_count(count, 2) || !to_nx_request(args[0], &request))
        return NULL;
    if (!PyType_Check(args[1]) || !PyType_IsSubtype((PyTypeObject *)args[1], &PyTuple_Type))
        return PyErr_Format(PyExc_TypeError, "expected a subclass of tuple");
    nx_status status = nx_request_telemetry(request, &found);
    if (status < 0)
        return nixl_result(status, NULL);
    const uint64_t values[] = {found.start_us, found.post_us, found.transfer_us, found.bytes,
                               found.blocks};
    const Py_ssize_t size = sizeof(values) / sizeof(*values);
    PyObject *tuple = PyType_GenericAlloc((PyTypeObject *)args[1], size);
    for (Py_ssize_t i = 0; tuple && i < size; i++) {
        PyObject *value = PyLong_FromUnsignedLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

TAKES_OBJECT(nx_backend_of)
{
    struct nx_request *request;
    return to_nx_request(object, &request) ? PyLong_FromLong(request->backend) : NULL;
}

TAKES_TUPLE(nx_notify)
{
    struct nx_agent *agent;
    const char *peer;
    Py_buffer data;
    struct nx_options options = {0};
    if (!PyArg_ParseTuple(args, "O&O&s*I", to_nx_agent, &agent, to_text, &peer, &data,
                          &options.backends))
        return NULL;
    nx_status status = WITHOUT_GIL(nx_notify(agent, peer, data.buf, (size_t)data.len, &options));
    PyBuffer_Release(&data);
    return nixl_result(status, NULL);
}

TAKES_TUPLE(nx_notifications)
{
    struct nx_agent *agent;
    struct nx_options options = {0};
    tow_status status;
    if (!PyArg_ParseTuple(args, "O&I", to_nx_agent, &agent, &options.backends))
        return NULL;
    if (nx_check_remote_backend(agent, &options, NX_BACKEND) != NX_SUCCESS)
        return nixl_result(NX_BACKEND, NULL);
    PyObject *taken = take_notifications(agent->agent, NX_TAKEN_PER_CALL, 0, &status);
    return taken ? nixl_result(nx_status_of(status), taken) : NULL;
}

TAKES_TUPLE(nx_export)
{
    struct nx_agent *agent;
    tow_list *regions;
    struct nx_options options = {0};
    int with_connection;
    tow_bytes blob;
    if (!PyArg_ParseTuple(args, "O&O&pI", to_nx_agent, &agent, to_optional_list, &regions,
                          &with_connection, &options.backends))
        return NULL;
    options.with_connection = with_connection;
    nx_status status = WITHOUT_GIL(nx_metadata_get(agent, regions, &options, &blob));
    return status == NX_SUCCESS ? take_bytes(&blob) : nixl_result(status, NULL);
}

TAKES_TUPLE(nx_load)
{
    struct nx_agent *agent;
    Py_buffer blob;
    char name[TOW_NAME_MAX + 1];
    if (!PyArg_ParseTuple(args, "O&s*", to_nx_agent, &agent, &blob))
        return NULL;
    nx_status status = WITHOUT_GIL(nx_metadata_load(agent, blob.buf, (size_t)blob.len, name));
    PyBuffer_Release(&blob);
    return status == NX_SUCCESS ? PyBytes_FromString(name) : nixl_result(status, NULL);
}

/* It returns its status rather than raise it, as does nx_invalidate(). */
TAKES_TUPLE(nx_check)
{
    struct nx_agent *agent;
    const char *peer;
    tow_list *list;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_nx_agent, &agent, to_text, &peer, to_list, &list))
        return NULL;
    return PyLong_FromLong(WITHOUT_GIL(nx_metadata_check(agent, peer, list)));
}

TAKES_TUPLE(nx_invalidate)
{
    struct nx_agent *agent;
    const char *peer;
    if (!PyArg_ParseTuple(args, "O&O&", to_nx_agent, &agent, to_text, &peer))
        return NULL;
    return PyLong_FromLong(WITHOUT_GIL(nx_metadata_invalidate(agent, peer)));
}

/* Fetches `peer` if that is given, or else withdraws, or else sends. */
TAKES_TUPLE(nx_exchange)
{
    struct nx_agent *agent;
    const char *peer;
    tow_list *regions;
    struct nx_options options = {0};
    int withdraw, with_connection;
    if (!PyArg_ParseTuple(args, "O&O&HO&O&pO&pI", to_nx_agent, &agent, to_text, &options.host,
                          &options.port, to_text, &options.label, to_optional_text, &peer,
                          &withdraw, to_optional_list, &regions, &with_connection,
                          &options.backends))
        return NULL;
    options.with_connection = with_connection;
    if (peer)
        return nixl_result(WITHOUT_GIL(nx_metadata_fetch(agent, peer, &options)), NULL);
    return nixl_result(WITHOUT_GIL(withdraw ? nx_metadata_withdraw(agent, &options)
                                            : nx_metadata_send(agent, regions, &options)),
                       NULL);
}

TAKES_TUPLE(nx_pickle)
{
    tow_list *list;
    int form;
    tow_bytes bytes;
    if (!PyArg_ParseTuple(args, "O&i", to_list, &list, &form))
        return NULL;
    return WITHOUT_GIL(nx_list_pack(list, form, &bytes)) == NX_SUCCESS ? take_bytes(&bytes)
                                                                       : PyErr_NoMemory();
}

TAKES_TUPLE(nx_unpickle)
{
    const char *bytes;
    Py_ssize_t size;
    int form;
    struct handle *handle =
        PyArg_ParseTuple(args, "y#i", &bytes, &size, &form) ? handle_new(LIST) : NULL;
    if (!handle)
        return NULL;
    return nixl_result(WITHOUT_GIL(nx_list_unpack(bytes, (size_t)size, form, &handle->list)),
                       handle);
}
