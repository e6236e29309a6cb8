/* Sets of tensors, and their transfers. */
#include "ext.h"

/* A word of the process's memory that keeps its value until a tensor's storage is replaced. A
 * worker reads it without the GIL. See towline/_replacement.py. */
struct witness {
    const uint64_t *word;
    uint64_t value;
};

/* Of one tensor. Python keeps them allocated, and their words too. */
struct witnesses {
    const struct witness *at;
    size_t count;
};

static bool is_replaced(void *all, size_t index)
{
    struct witnesses its = ((const struct witnesses *)all)[index];
    for (size_t i = 0; i < its.count; i++) {
        if (__atomic_load_n(its.at[i].word, __ATOMIC_RELAXED) != its.at[i].value)
            return true;
    }
    return false;
}

int to_tensors(PyObject *object, void *tensors)
{
    return to_held(object, TENSORS, tensors);
}

int to_transfer(PyObject *object, void *transfer)
{
    return to_held(object, TRANSFER, transfer);
}

/* The tensor points into the row. Its numbers are bytes, with four 64-bit integers for each
 * dimension: all of the global shape, and then the offset, the shape and the strides. */
static bool read_tensor(PyObject *row, tow_tensor *tensor, struct witnesses *witnesses)
{
    int type, read_only;
    const char *numbers, *words;
    Py_ssize_t numbers_size, words_size;
    uint64_t address;
    if (!PyArg_ParseTuple(row, "ssO&iO&O&py#y#", &tensor->name, &tensor->dtype, to_u64,
                          &tensor->item_size, &type, to_u64, &tensor->device, to_u64, &address,
                          &read_only, &numbers, &numbers_size, &words, &words_size))
        return false;
    tensor->type = (tow_memory)type;
    tensor->data = tow_pointer(address);
    tensor->read_only = read_only;
    tensor->rank = (size_t)numbers_size / (4 * sizeof(uint64_t));
    tensor->global_shape = (const void *)numbers;
    tensor->offset = tensor->global_shape + tensor->rank;
    tensor->shape = tensor->offset + tensor->rank;
    tensor->strides = (const int64_t *)tensor->shape + tensor->rank;
    *witnesses =
        (struct witnesses){(const void *)words, (size_t)words_size / sizeof(struct witness)};
    return true;
}

TAKES_TUPLE(tensors_create)
{
    tow_agent *agent;
    PyObject *rows;
    int adopt;
    if (!PyArg_ParseTuple(args, "O&O!p", to_agent, &agent, &PyTuple_Type, &rows, &adopt))
        return NULL;
    size_t count = (size_t)PyTuple_Size(rows), read = 0;
    tow_tensor *tensors = calloc(count + 1, sizeof(*tensors));
    if (!tensors)
        return PyErr_NoMemory();
    struct handle *handle = handle_new_with(TENSORS, count * sizeof(struct witnesses), NULL);
    struct witnesses *witnesses = handle ? (struct witnesses *)handle->extra : NULL;
    tow_tensors_options options = {sizeof(options), adopt, .arg = witnesses};
    for (; handle && read < count; read++, witnesses++) {
        if (!read_tensor(PyTuple_GetItem(rows, (Py_ssize_t)read), &tensors[read], witnesses))
            break;
        options.is_replaced = witnesses->count ? is_replaced : options.is_replaced;
    }
    PyObject *result = NULL;
    if (handle && read == count)
        result = native_result(
            WITHOUT_GIL(tow_tensors_create(agent, tensors, count, &options, &handle->tensors)),
            handle);
    else
        Py_XDECREF((PyObject *)handle);
    free(tensors);
    return result;
}

TAKES_TUPLE(tensors_share)
{
    tow_tensors *set;
    int writable;
    if (!PyArg_ParseTuple(args, "O&p", to_tensors, &set, &writable))
        return NULL;
    tow_bytes blob;
    tow_status status =
        WITHOUT_GIL(tow_tensors_share(set, writable ? TOW_SHARE_WRITABLE : 0, &blob));
    return status == TOW_OK ? take_bytes(&blob) : native_result(status, NULL);
}

TAKES_TUPLE(tensors_attach)
{
    tow_agent *agent;
    Py_buffer blob;
    if (!PyArg_ParseTuple(args, "O&y*", to_agent, &agent, &blob))
        return NULL;
    struct handle *handle = handle_new(TENSORS);
    tow_status status =
        handle
            ? WITHOUT_GIL(tow_tensors_attach(agent, blob.buf, (size_t)blob.len, &handle->tensors))
            : TOW_OK;
    PyBuffer_Release(&blob);
    return handle ? native_result(status, handle) : NULL;
}

TAKES_OBJECT(tensors_owner)
{
    tow_tensors *set;
    return to_tensors(object, &set) ? text_object(tow_tensors_owner(set)) : NULL;
}

/* For each tensor: its name, its dtype, whether it is on a GPU, and three arrays of u64. */
TAKES_OBJECT(tensors_list)
{
    tow_tensors *set;
    PyObject *list = to_tensors(object, &set) ? PyList_New(0) : NULL;
    tow_tensor tensor;
    for (size_t i = 0; list && tow_tensors_get(set, i, &tensor) == TOW_OK; i++) {
        Py_ssize_t size = (Py_ssize_t)(tensor.rank * sizeof(uint64_t));
        append_new(&list,
                   Py_BuildValue("NNNy#y#y#", text_object(tensor.name), text_object(tensor.dtype),
                                 PyBool_FromLong(tensor.type == TOW_MEM_CUDA), tensor.shape, size,
                                 tensor.global_shape, size, tensor.offset, size));
    }
    return list;
}

TAKES_OBJECT(tensors_close)
{
    tow_tensors *set;
    return to_tensors(object, &set) ? native_result(WITHOUT_GIL(tow_tensors_close(set)), NULL)
                                    : NULL;
}

void **pointers_of(PyObject *tuple, int (*convert)(PyObject *, void *))
{
    Py_ssize_t count = PyTuple_Size(tuple);
    void **pointers = count < 0 ? NULL : calloc((size_t)count + 1, sizeof(void *));
    if (!pointers)
        return count < 0 ? NULL : (void **)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!convert(PyTuple_GetItem(tuple, i), (void *)&pointers[i])) {
            free((void *)pointers);
            return NULL;
        }
    }
    return pointers;
}

/* `names` is a tuple or None, and both lists of pages may be None. */
TAKES_TUPLE(transfer_create)
{
    int direction, dimension, cast, deltas, relays;
    tow_tensors *ours;
    PyObject *sets, *names, *our_pages, *their_pages, *result = NULL;
    if (!PyArg_ParseTuple(args, "iO&O!OiOOpip", &direction, to_tensors, &ours, &PyTuple_Type, &sets,
                          &names, &dimension, &our_pages, &their_pages, &cast, &deltas, &relays))
        return NULL;
    struct indices here = {0}, there = {0};
    void **theirs = pointers_of(sets, to_tensors);
    void **texts = theirs && names != Py_None ? pointers_of(names, to_text) : NULL;
    bool good = theirs && (texts || names == Py_None) && indices_read(our_pages, &here) &&
                indices_read(their_pages, &there);
    struct handle *handle = good ? handle_new(TRANSFER) : NULL;
    tow_pages_choice pages = {dimension, here.at, there.at, here.count};
    tow_transfer_options options = {sizeof(options),
                                    (const char **)texts,
                                    texts ? (size_t)PyTuple_Size(names) : 0,
                                    our_pages == Py_None ? NULL : &pages,
                                    cast,
                                    (tow_deltas)deltas,
                                    !relays};
    size_t count = (size_t)PyTuple_Size(sets);
    if (handle && here.count != there.count)
        result = native_result(tow_fail(TOW_ERR_MISMATCH, "%zu of our pages cannot pair with %zu",
                                        here.count, there.count),
                               handle);
    else if (handle)
        result = native_result(
            WITHOUT_GIL(tow_transfer_create((tow_direction)direction, ours, (tow_tensors **)theirs,
                                            count, &options, &handle->transfer)),
            handle);
    indices_release(&here);
    indices_release(&there);
    free((void *)theirs);
    free((void *)texts);
    return result;
}

TAKES_TUPLE(transfer_notify)
{
    tow_transfer *transfer;
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "O&z*", to_transfer, &transfer, &data))
        return NULL;
    tow_status status =
        WITHOUT_GIL(tow_transfer_set_notification(transfer, data.buf, (size_t)data.len));
    PyBuffer_Release(&data);
    return native_result(status, NULL);
}

TAKES_TUPLE(transfer_prioritise)
{
    tow_transfer *transfer;
    int priority;
    if (!PyArg_ParseTuple(args, "O&i", to_transfer, &transfer, &priority))
        return NULL;
    return native_result(WITHOUT_GIL(tow_transfer_set_priority(transfer, (tow_priority)priority)),
                         NULL);
}

/* The stream may be None. */
TAKES_TUPLE(transfer_post)
{
    tow_transfer *transfer;
    PyObject *after;
    uint64_t stream = 0;
    if (!PyArg_ParseTuple(args, "O&O", to_transfer, &transfer, &after) ||
        (after != Py_None && !to_u64(after, &stream)))
        return NULL;
    return native_result(WITHOUT_GIL(after == Py_None
                                         ? tow_transfer_post(transfer)
                                         : tow_transfer_post_after(transfer, tow_pointer(stream))),
                         NULL);
}

TAKES_TUPLE(transfer_wait)
{
    tow_transfer *transfer;
    const char *name;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&O&i", to_transfer, &transfer, to_optional_text, &name,
                          &timeout_ms))
        return NULL;
    return native_result(WITHOUT_GIL(tow_transfer_wait(transfer, name, timeout_ms)), NULL);
}

TAKES_OBJECT(transfer_cancel)
{
    tow_transfer *transfer;
    if (!to_transfer(object, &transfer))
        return NULL;
    return native_result(WITHOUT_GIL(tow_transfer_cancel(transfer)), NULL);
}

TAKES_OBJECT(transfer_progress)
{
    tow_transfer *transfer;
    tow_transfer_state state = {sizeof(state)};
    if (!to_transfer(object, &transfer))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_transfer_progress(transfer, &state));
    if (status != TOW_OK)
        return native_result(status, NULL);
    return Py_BuildValue("kkkkN", state.bytes, state.moved_bytes, state.tensors, state.arrived,
                         PyBool_FromLong(state.running));
}

TAKES_OBJECT(transfer_parts)
{
    tow_transfer *transfer;
    PyObject *parts = to_transfer(object, &transfer) ? PyList_New(0) : NULL;
    tow_transfer_part part = {sizeof(part)};
    for (size_t i = 0; parts && tow_transfer_explain(transfer, i, &part) == TOW_OK; i++)
        append_new(&parts, Py_BuildValue("kksN", part.bytes, part.moved_bytes, part.route,
                                         PyBool_FromLong(part.lost)));
    return parts;
}
