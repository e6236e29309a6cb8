/* The native API's files and objects. */
#include "ext.h"

TAKES_TUPLE(storage_configure)
{
    tow_agent *agent;
    const char *route;
    PyObject *dict, *result = NULL;
    struct settings settings = {0};
    if (PyArg_ParseTuple(args, "O&O&O!", to_agent, &agent, to_text, &route, &PyDict_Type, &dict) &&
        settings_read(dict, &settings))
        result = native_result(WITHOUT_GIL(tow_storage_configure(agent, route, settings.at)), NULL);
    settings_release(&settings);
    return result;
}

TAKES_TUPLE(storage_open)
{
    tow_agent *agent;
    int type, read_only;
    const char *description;
    uint64_t device;
    if (!PyArg_ParseTuple(args, "O&iO&p", to_agent, &agent, &type, to_text, &description,
                          &read_only))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_storage_open(
        agent, (tow_memory)type, description, read_only ? TOW_REGISTER_READ_ONLY : 0, &device));
    return status == TOW_OK ? PyLong_FromUnsignedLong(device) : native_result(status, NULL);
}

/* For each block, None or (size, mode, modified). Nobody else may hold the list. */
TAKES_TUPLE(storage_query)
{
    tow_agent *agent;
    tow_list *list;
    if (!PyArg_ParseTuple(args, "O&O&", to_agent, &agent, to_list, &list))
        return NULL;
    size_t count = tow_list_count(list);
    tow_stat *stats = calloc(count + 1, sizeof(*stats));
    if (!stats)
        return PyErr_NoMemory();
    tow_status status = WITHOUT_GIL(tow_storage_query(agent, list, stats));
    PyObject *found = status == TOW_OK ? PyList_New(0) : native_result(status, NULL);
    for (const tow_stat *stat = stats; found && stat < stats + count; stat++)
        append_new(&found, stat->exists
                               ? Py_BuildValue("kIl", stat->size, stat->mode, stat->modified)
                               : Py_NewRef(Py_None));
    free(stats);
    return found;
}

/* (index, status) for each pair that failed, of the `count` that the request has. */
TAKES_TUPLE(request_failures)
{
    tow_request *request;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "O&n", to_request, &request, &count))
        return NULL;
    PyObject *failed = PyList_New(0);
    tow_status results[1024];
    for (size_t first = 0; failed && first < (size_t)count; first += TOW_COUNT(results)) {
        size_t some = tow_min((size_t)count - first, TOW_COUNT(results));
        tow_status status = tow_request_results(request, first, some, results);
        if (status == TOW_PENDING)
            status = tow_fail(TOW_ERR_ACTIVE, "the transfer is still running");
        if (status != TOW_OK)
            return native_result(status, failed);
        for (size_t i = 0; failed && i < some; i++) {
            if (results[i] != TOW_OK)
                append_new(&failed, Py_BuildValue("ki", first + i, (int)results[i]));
        }
    }
    return failed;
}
