/* Mooncake's engine, for the module mooncake.engine. As there, a failure is a return value, and its
 * cause goes to the log. */
#include "ext.h"

#include "base/log.h"
#include "mooncake/engine.h"

static void destroy_engine(void *engine)
{
    (void)WITHOUT_GIL((mc_engine_close(engine), 0));
}

static int to_engine(PyObject *object, void *engine)
{
    return (*(struct mc_engine **)engine = extra_of(object, destroy_engine)) != NULL;
}

/* Mooncake raises TypeError for a number that is negative or too large, too. */
static int to_number(PyObject *object, void *number)
{
    if ((*(uint64_t *)number = PyLong_AsUnsignedLong(object)) != UINT64_MAX)
        return 1;
    PyErr_Clear();
    if (to_u64(object, number))
        return 1;
    if (PyErr_ExceptionMatches(PyExc_ValueError))
        PyErr_Format(PyExc_TypeError, "%R is not a number from 0 to 2**64 - 1", object);
    return 0;
}

struct numbers {
    uint64_t *at; /* the caller frees it */
    size_t count;
};

/* A converter for "O&" that frees its array if a later argument is bad. */
static int to_numbers(PyObject *object, void *out)
{
    struct numbers *numbers = out;
    if (!object) {
        free(numbers->at);
        return 0;
    }
    PyObject *items = PySequence_Tuple(object);
    if (!items)
        return 0;
    numbers->count = (size_t)PyTuple_Size(items);
    numbers->at = reallocarray(NULL, numbers->count + 1, sizeof(uint64_t));
    bool good = numbers->at;
    if (!good)
        PyErr_NoMemory();
    for (size_t i = 0; good && i < numbers->count; i++)
        good = to_number(PyTuple_GetItem(items, (Py_ssize_t)i), &numbers->at[i]);
    Py_DECREF(items);
    if (!good)
        free(numbers->at);
    return good ? Py_CLEANUP_SUPPORTED : 0;
}

/* Logs the cause if `code` is a failure, and returns it. */
static int logged(const char *deed, int code)
{
    if (code < 0)
        tow_log(TOW_LOG_ERROR, "mooncake.engine cannot %s: %s", deed, tow_last_error());
    return code;
}

/* Gives (handle, port), or None. */
TAKES_TUPLE(mc_open)
{
    const char *host, *server, *protocol, *devices;
    if (!PyArg_ParseTuple(args, "O&O&O&O&", to_text, &host, to_text, &server, to_text, &protocol,
                          to_optional_text, &devices))
        return NULL;
    struct handle *handle = handle_new_with(FOREIGN, sizeof(struct mc_engine), destroy_engine);
    if (!handle)
        return NULL;
    struct mc_engine *engine = (void *)handle->extra;
    devices = devices ? devices : "";
    if (logged("start", WITHOUT_GIL(mc_engine_open(engine, host, server, protocol, devices))) == 0)
        return Py_BuildValue("Ni", handle, tow_discovery_port(engine->discovery));
    Py_DECREF(handle);
    Py_RETURN_NONE;
}

TAKES_TUPLE(mc_register)
{
    struct mc_engine *engine;
    struct numbers addresses, lengths;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_engine, &engine, to_numbers, &addresses, to_numbers,
                          &lengths))
        return NULL;
    mc_code code =
        addresses.count == lengths.count
            ? WITHOUT_GIL(mc_register(&engine->regions, addresses.at, lengths.at, lengths.count))
            : tow_fail(MC_FAILED, "there are %zu addresses and %zu lengths", addresses.count,
                       lengths.count);
    free(addresses.at);
    free(lengths.at);
    return PyLong_FromLong(logged("register", code));
}

TAKES_TUPLE(mc_unregister)
{
    struct mc_engine *engine;
    struct numbers addresses;
    if (!PyArg_ParseTuple(args, "O&O&", to_engine, &engine, to_numbers, &addresses))
        return NULL;
    mc_code code = WITHOUT_GIL(mc_unregister(&engine->regions, addresses.at, addresses.count));
    free(addresses.at);
    return PyLong_FromLong(logged("unregister", code));
}

/* Gives the address, or 0. */
TAKES_TUPLE(mc_allocate)
{
    struct mc_engine *engine;
    uint64_t length, address;
    if (!PyArg_ParseTuple(args, "O&O&", to_engine, &engine, to_number, &length))
        return NULL;
    mc_code code = WITHOUT_GIL(mc_buffer_allocate(&engine->regions, length, &address));
    return PyLong_FromUnsignedLong(logged("allocate", code) == MC_OK ? address : 0);
}

TAKES_TUPLE(mc_free)
{
    struct mc_engine *engine;
    uint64_t address;
    if (!PyArg_ParseTuple(args, "O&O&", to_engine, &engine, to_number, &address))
        return NULL;
    return PyLong_FromLong(logged("free", WITHOUT_GIL(mc_buffer_free(&engine->regions, address))));
}

TAKES_TUPLE(mc_write_bytes)
{
    struct mc_engine *engine;
    uint64_t address, length;
    Py_buffer bytes;
    if (!PyArg_ParseTuple(args, "O&O&s*O&", to_engine, &engine, to_number, &address, &bytes,
                          to_number, &length))
        return NULL;
    mc_code code =
        length <= (uint64_t)bytes.len
            ? WITHOUT_GIL(mc_regions_copy(&engine->regions, TOW_WRITE, address, bytes.buf, length))
            : tow_fail(MC_FAILED, "%lu bytes were asked for and %zd given", length, bytes.len);
    PyBuffer_Release(&bytes);
    return PyLong_FromLong(logged("write bytes", code));
}

TAKES_TUPLE(mc_read_bytes)
{
    struct mc_engine *engine;
    uint64_t address, length;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_engine, &engine, to_number, &address, to_number,
                          &length))
        return NULL;
    struct mc_regions *regions = &engine->regions;
    if (mc_regions_copy(regions, TOW_READ, address, NULL, length) == MC_OK) {
        PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length);
        char *room = bytes ? PyBytes_AsString(bytes) : NULL;
        if (!room ||
            WITHOUT_GIL(mc_regions_copy(regions, TOW_READ, address, room, length)) == MC_OK)
            return bytes;
        Py_DECREF(bytes);
    }
    return PyErr_Format(PyExc_ValueError, "%s", tow_last_error());
}

/* Parses (engine, target, direction, local, remote, lengths, notification, stream), of which the
 * last two may be None. Runs the batch to its end, or with a `number` only starts it. Returns false
 * if an exception is set. */
static bool run_batch(PyObject *args, uint64_t *number, tow_status *status)
{
    struct mc_engine *engine;
    struct mc_order order = {0};
    struct numbers local, remote, lengths;
    PyObject *stream;
    uint64_t handle = 0;
    int writes;
    if (!PyArg_ParseTuple(args, "O&O&pO&O&O&z#O", to_engine, &engine, to_text, &order.target,
                          &writes, to_numbers, &local, to_numbers, &remote, to_numbers, &lengths,
                          &order.notification.data, &order.notification.size, &stream))
        return false;
    bool good = stream == Py_None || to_number(stream, &handle);
    order = (struct mc_order){order.target,       writes ? TOW_WRITE : TOW_READ,
                              local.at,           remote.at,
                              lengths.at,         lengths.count,
                              order.notification, stream != Py_None,
                              tow_pointer(handle)};
    if (local.count != order.count || remote.count != order.count)
        *status = tow_fail(TOW_ERR_MISMATCH,
                           "there are %zu local addresses, %zu remote ones and %zu lengths",
                           local.count, remote.count, order.count);
    else if (good && number)
        *status = WITHOUT_GIL(
            mc_pending_start(&engine->pending, &engine->regions, &engine->targets, &order, number));
    else if (good)
        *status = WITHOUT_GIL(mc_transfer(engine, &order));
    free(local.at);
    free(remote.at);
    free(lengths.at);
    return good;
}

TAKES_TUPLE(mc_transfer)
{
    tow_status status;
    if (!run_batch(args, NULL, &status))
        return NULL;
    return PyLong_FromLong(logged("transfer", status) == TOW_OK ? MC_OK : MC_FAILED);
}

/* Gives the batch's number, or 0. */
TAKES_TUPLE(mc_start)
{
    tow_status status;
    uint64_t number = 0;
    if (!run_batch(args, &number, &status))
        return NULL;
    return PyLong_FromUnsignedLong(logged("transfer", status) == TOW_OK ? number : 0);
}

/* Gives 1 if the batch is done, 0 if it runs, and -1 if it has failed. */
TAKES_TUPLE(mc_collect)
{
    struct mc_engine *engine;
    uint64_t number;
    int waits;
    if (!PyArg_ParseTuple(args, "O&O&p", to_engine, &engine, to_number, &number, &waits))
        return NULL;
    tow_status status = WITHOUT_GIL(mc_pending_collect(&engine->pending, number, waits));
    return PyLong_FromLong(logged("transfer", status) < 0 ? MC_FAILED : status == TOW_OK);
}

/* Gives (code, the address of the target's oldest region). */
TAKES_TUPLE(mc_probe)
{
    struct mc_engine *engine;
    const char *target;
    uint64_t first;
    if (!PyArg_ParseTuple(args, "O&O&", to_engine, &engine, to_text, &target))
        return NULL;
    int code = logged("reach a target", WITHOUT_GIL(mc_probe(engine, target, &first)));
    return Py_BuildValue("ik", code, first);
}

TAKES_OBJECT(mc_notifications)
{
    struct mc_engine *engine;
    tow_status status;
    return to_engine(object, &engine) ? take_notifications(engine->agent, 1 << 20, 0, &status)
                                      : NULL;
}

TAKES_OBJECT(mc_log)
{
    const char *line;
    if (!to_text(object, &line))
        return NULL;
    tow_log(TOW_LOG_WARN, "mooncake.engine %s", line);
    Py_RETURN_NONE;
}
