#include "ext.h"

/* A row is (address, length, device), then nothing, metadata, or a stride and a count. */
enum {
    PLAIN = 3,
    DESCRIBED = 4,
    STRIDED = 5
};

struct row {
    tow_block block;
    const char *metadata;
    Py_ssize_t size;
    uint64_t stride, count;
};

static bool read_row(PyObject *tuple, int width, struct row *row)
{
    if (!PyTuple_Check(tuple))
        return PyErr_Format(PyExc_TypeError, "a descriptor is a tuple, not %R", tuple);
    if (PyTuple_Size(tuple) != width)
        return PyErr_Format(PyExc_ValueError, "the descriptor %R does not have %d elements", tuple,
                            width);
    *row = (struct row){0};
    uint64_t *numbers[] = {&row->block.address, &row->block.length, &row->block.device,
                           &row->stride, &row->count};
    for (int i = 0; i < (width == STRIDED ? STRIDED : PLAIN); i++) {
        if (!to_u64(PyTuple_GetItem(tuple, i), numbers[i]))
            return false;
    }
    return width != DESCRIBED ||
           PyArg_Parse(PyTuple_GetItem(tuple, 3), "s#", &row->metadata, &row->size);
}

static PyObject *add_tuples(tow_list *list, PyObject *rows, int width)
{
    PyObject *items = PySequence_Tuple(rows);
    tow_status status = TOW_OK;
    bool good = items != NULL;
    for (Py_ssize_t i = 0, count = good ? PyTuple_Size(items) : 0;
         good && status == TOW_OK && i < count; i++) {
        struct row row = {0};
        good = read_row(PyTuple_GetItem(items, i), width, &row);
        if (good && width == STRIDED)
            status = tow_list_add_stride(list, row.block.address, row.block.length,
                                         row.block.device, row.stride, row.count);
        else if (good)
            status = tow_list_add_described(list, &row.block, row.metadata, (size_t)row.size);
    }
    Py_XDECREF(items);
    return good ? native_result(status, NULL) : NULL;
}

static tow_status add_words(tow_list *list, const uint64_t *words, size_t count, int width)
{
    if (width != STRIDED)
        return tow_list_add_blocks(list, (const tow_block *)words, count);
    tow_status status = TOW_OK;
    for (; status == TOW_OK && count; count--, words += STRIDED)
        status = tow_list_add_stride(list, words[0], words[1], words[2], words[3], words[4]);
    return status;
}

static PyObject *add_array(tow_list *list, PyObject *rows, int width)
{
    Py_buffer view;
    if (PyObject_GetBuffer(rows, &view, PyBUF_RECORDS_RO) != 0)
        return NULL;
    int columns = width == STRIDED ? STRIDED : PLAIN;
    PyObject *result = NULL;
    if (view.ndim != 2 || view.shape[1] != columns || view.itemsize != 8 ||
        !holds_integers(&view, NULL) || !PyBuffer_IsContiguous(&view, 'C') ||
        (uintptr_t)view.buf % 8)
        PyErr_Format(PyExc_ValueError,
                     "descriptors must be a C-contiguous Nx%d array of 64-bit integers", columns);
    else
        result = native_result(WITHOUT_GIL(add_words(list, view.buf, (size_t)view.shape[0], width)),
                               NULL);
    PyBuffer_Release(&view);
    return result;
}

TAKES_TUPLE(list_add)
{
    tow_list *list;
    PyObject *rows;
    int width;
    if (!PyArg_ParseTuple(args, "O&Oi", to_list, &list, &rows, &width))
        return NULL;
    return (PyObject_CheckBuffer(rows) ? add_array : add_tuples)(list, rows, width);
}

/* list_create() and list_add() of tuples in one call, as callers make a list for each transfer. */
TAKES_VECTOR(list_of)
{
    unsigned type, width;
    if (!has_count(count, 3) || !to_unsigned(args[0], &type) || !to_unsigned(args[2], &width))
        return NULL;
    struct handle *handle = handle_new(LIST);
    PyObject *list =
        handle ? native_result(tow_list_create((tow_memory)type, &handle->list), handle) : NULL;
    PyObject *added = list ? add_tuples(handle->list, args[1], (int)width) : NULL;
    if (!added)
        Py_CLEAR(list);
    Py_XDECREF(added);
    return list;
}

TAKES_TUPLE(list_create)
{
    int type;
    struct handle *handle = PyArg_ParseTuple(args, "i", &type) ? handle_new(LIST) : NULL;
    return handle ? native_result(tow_list_create((tow_memory)type, &handle->list), handle) : NULL;
}

TAKES_OBJECT(list_shape)
{
    tow_list *list;
    if (!to_list(object, &list))
        return NULL;
    return Py_BuildValue("in", (int)tow_list_type(list), (Py_ssize_t)tow_list_count(list));
}

TAKES_TUPLE(list_get)
{
    tow_list *list;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "O&n", to_list, &list, &index))
        return NULL;
    tow_block block;
    tow_bytes metadata;
    tow_status status = tow_list_get(list, (size_t)index, 1, &block);
    if (status == TOW_OK)
        status = tow_list_get_metadata(list, (size_t)index, &metadata);
    if (status != TOW_OK)
        return native_result(status, NULL);
    return Py_BuildValue("kkkN", block.address, block.length, block.device, take_bytes(&metadata));
}

TAKES_TUPLE(list_set)
{
    tow_list *list;
    Py_ssize_t index;
    PyObject *tuple;
    int width;
    struct row row = {0};
    if (!PyArg_ParseTuple(args, "O&nOi", to_list, &list, &index, &tuple, &width) ||
        !read_row(tuple, width, &row))
        return NULL;
    return native_result(
        tow_list_set(list, (size_t)index, &row.block, row.metadata, (size_t)row.size), NULL);
}

static PyObject *with_number(PyObject *args, tow_status (*call)(tow_list *, size_t))
{
    tow_list *list;
    uint64_t number;
    return PyArg_ParseTuple(args, "O&O&", to_list, &list, to_u64, &number)
               ? native_result(call(list, number), NULL)
               : NULL;
}

TAKES_TUPLE(list_remove)
{
    return with_number(args, tow_list_remove);
}

TAKES_TUPLE(list_resize)
{
    return with_number(args, tow_list_resize);
}

TAKES_OBJECT(list_trimmed)
{
    tow_list *list, *copy;
    struct handle *handle = to_list(object, &list) ? handle_new(LIST) : NULL;
    tow_status status = handle ? tow_list_copy(list, TOW_LIST_TRANSFER, &copy) : TOW_OK;
    if (handle && status == TOW_OK)
        handle->list = copy;
    return handle ? native_result(status, handle) : NULL;
}

TAKES_TUPLE(list_dump)
{
    tow_list *list;
    int form;
    tow_bytes bytes;
    if (!PyArg_ParseTuple(args, "O&i", to_list, &list, &form))
        return NULL;
    tow_status status = WITHOUT_GIL(tow_list_serialize(list, form, &bytes));
    return status == TOW_OK ? take_bytes(&bytes) : PyErr_NoMemory();
}

TAKES_TUPLE(list_load)
{
    const char *bytes;
    Py_ssize_t size;
    int form;
    struct handle *handle =
        PyArg_ParseTuple(args, "y#i", &bytes, &size, &form) ? handle_new(LIST) : NULL;
    if (!handle)
        return NULL;
    return native_result(
        WITHOUT_GIL(tow_list_deserialize(bytes, (size_t)size, form, &handle->list)), handle);
}
