/* Versions of sets of tensors. */
#include "ext.h"

/* The number that a call has given, or None if its time has run out. */
static PyObject *awaited(tow_status status, uint64_t number)
{
    if (status == TOW_PENDING)
        return Py_NewRef(Py_None);
    return status == TOW_OK ? PyLong_FromUnsignedLongLong(number) : native_result(status, NULL);
}

/* `dtypes` is None, or has a text or None for each tensor. The stream may be None. */
TAKES_TUPLE(tensors_publish)
{
    tow_tensors *set;
    tow_publish_options options = {sizeof(options)};
    PyObject *dtypes, *after;
    uint64_t stream = 0, version = 0;
    if (!PyArg_ParseTuple(args, "O&O&OOI", to_tensors, &set, to_u64, &options.version, &dtypes,
                          &after, &options.timeout_ms) ||
        (after != Py_None && !to_u64(after, &stream)))
        return NULL;
    void **texts = dtypes == Py_None ? NULL : pointers_of(dtypes, to_optional_text);
    if (dtypes != Py_None && !texts)
        return NULL;
    options.dtypes = (const char **)texts;
    options.waits_for_stream = after != Py_None;
    options.stream = tow_pointer(stream);
    tow_tensor surplus;
    tow_status status = texts && tow_tensors_get(set, (size_t)PyTuple_Size(dtypes), &surplus) == 0
                            ? tow_fail(TOW_ERR_INVALID, "there are fewer dtypes than tensors")
                            : WITHOUT_GIL(tow_tensors_publish(set, &options, &version));
    free((void *)texts);
    return awaited(status, version);
}

TAKES_TUPLE(tensors_wait_readers)
{
    tow_tensors *set;
    uint64_t count;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&O&i", to_tensors, &set, to_u64, &count, &timeout_ms))
        return NULL;
    size_t having = 0;
    tow_status status = WITHOUT_GIL(tow_tensors_wait_readers(set, count, timeout_ms, &having));
    return awaited(status, having);
}

TAKES_TUPLE(tensors_wait_version)
{
    PyObject *handles;
    uint64_t after, version = 0;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O!O&i", &PyTuple_Type, &handles, to_u64, &after, &timeout_ms))
        return NULL;
    tow_tensors **sets = (tow_tensors **)pointers_of(handles, to_tensors);
    if (!sets)
        return NULL;
    size_t count = (size_t)PyTuple_Size(handles);
    tow_status status =
        WITHOUT_GIL(tow_tensors_wait_version(sets, count, after, timeout_ms, &version));
    free((void *)sets);
    return awaited(status, version);
}

TAKES_OBJECT(transfer_update)
{
    tow_transfer *transfer;
    tow_update_info info = {sizeof(info)};
    if (!to_transfer(object, &transfer))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_transfer_update(transfer, &info));
    return status == TOW_OK ? Py_BuildValue("kkkk", info.version, info.received_bytes,
                                            info.relayed_bytes, info.patched_bytes)
                            : native_result(status, NULL);
}
