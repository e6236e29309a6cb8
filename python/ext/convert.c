/* Python values into C ones, and back. */
#include "ext.h"

struct function *functions;

int to_text(PyObject *object, void *text)
{
    return PyArg_Parse(object, PyBytes_Check(object) ? "y" : "s", text);
}

int to_optional_text(PyObject *object, void *text)
{
    *(const char **)text = NULL;
    return object == Py_None || to_text(object, text);
}

int to_u64(PyObject *object, void *out)
{
    PyObject *number = PyNumber_Index(object);
    uint64_t value = number ? PyLong_AsUnsignedLongLong(number) : UINT64_MAX;
    Py_XDECREF(number);
    *(uint64_t *)out = value;
    if (value != UINT64_MAX || !PyErr_Occurred())
        return 1;
    if (PyErr_ExceptionMatches(PyExc_OverflowError))
        PyErr_Format(PyExc_ValueError, "%R is not a number from 0 to 2**64 - 1", object);
    return 0;
}

bool settings_read(PyObject *dict, struct settings *settings)
{
    if (!(settings->items = PyDict_Items(dict)))
        return false;
    settings->count = (size_t)PyList_Size(settings->items);
    if (!(settings->at = calloc(settings->count + 1, sizeof(tow_setting))))
        return PyErr_NoMemory();
    for (size_t i = 0; i < settings->count; i++) {
        if (!PyArg_ParseTuple(PyList_GetItem(settings->items, (Py_ssize_t)i), "O&O&", to_text,
                              &settings->at[i].key, to_text, &settings->at[i].value))
            return false;
    }
    return true;
}

void settings_release(struct settings *settings)
{
    Py_XDECREF(settings->items);
    free(settings->at);
}

bool holds_integers(const Py_buffer *view, bool *is_signed)
{
    const char *format = view->format ? view->format + strspn(view->format, "@=<") : "B";
    if (is_signed)
        *is_signed = *format >= 'a';
    return *format && !format[1] && strchr("bBhHiIlLqQnN", *format) && view->itemsize <= 8;
}

/* What does not fit becomes an index that no list has, rather than another block's. */
static uint32_t narrowed(int64_t index)
{
    return index < INT32_MIN || index > INT32_MAX ? UINT32_MAX : (uint32_t)index;
}

static bool make_copy(struct indices *indices, size_t count)
{
    indices->count = count;
    indices->at = indices->copy = reallocarray(NULL, count + 1, sizeof(uint32_t));
    return indices->copy || PyErr_NoMemory();
}

static bool read_array(struct indices *indices, bool is_signed)
{
    const Py_buffer *view = &indices->view;
    const char *bytes = view->buf;
    size_t count = (size_t)view->shape[0], size = (size_t)view->itemsize;
    Py_ssize_t stride = view->strides ? view->strides[0] : view->itemsize;
    if (size == 4 && stride == 4 && count && (uintptr_t)bytes % 4 == 0) {
        indices->at = view->buf;
        indices->count = count;
        return true;
    }
    if (!make_copy(indices, count))
        return false;
    uint32_t *copy = indices->copy;
    for (size_t i = 0; size == 8 && i < count; i++) {
        int64_t index;
        memcpy(&index, bytes + (Py_ssize_t)i * stride, 8);
        copy[i] = narrowed(index);
    }
    for (size_t i = 0; size < 8 && i < count; i++) {
        uint32_t index = 0;
        memcpy(&index, bytes + (Py_ssize_t)i * stride, size);
        copy[i] = is_signed && index >> (8 * size - 1) ? UINT32_MAX : index;
    }
    return true;
}

/* NumPy makes floats of integers that it joins to an empty list, so a whole float counts. */
static long long index_of(PyObject *item)
{
    if (!PyLong_CheckExact(item) && PyFloat_Check(item)) {
        double value = PyFloat_AsDouble(item);
        if (value >= 0 && value <= INT32_MAX && value == (int32_t)value)
            return (int32_t)value;
    }
    int overflow;
    return PyLong_AsLongLongAndOverflow(item, &overflow);
}

static bool read_sequence(PyObject *object, struct indices *indices)
{
    PyObject *items = PySequence_Tuple(object);
    bool good = items && make_copy(indices, (size_t)PyTuple_Size(items));
    for (size_t i = 0; good && i < indices->count; i++) {
        long long index = index_of(PyTuple_GetItem(items, (Py_ssize_t)i));
        indices->copy[i] = narrowed(index);
        good = index != -1 || !PyErr_Occurred();
    }
    Py_XDECREF(items);
    return good;
}

bool indices_read(PyObject *object, struct indices *indices)
{
    if (object == Py_None)
        return true;
    if (!PyObject_CheckBuffer(object))
        return read_sequence(object, indices);
    if (PyObject_GetBuffer(object, &indices->view, PyBUF_RECORDS_RO) != 0)
        return false;
    if (indices->view.ndim != 1)
        return PyErr_Format(PyExc_ValueError, "indices have one dimension, not %d",
                            indices->view.ndim);
    bool is_signed;
    return holds_integers(&indices->view, &is_signed) ? read_array(indices, is_signed)
                                                      : read_sequence(object, indices);
}

void indices_release(struct indices *indices)
{
    PyBuffer_Release(&indices->view);
    free(indices->copy);
}

PyObject *take_bytes(tow_bytes *bytes)
{
    PyObject *object = PyBytes_FromStringAndSize(bytes->data, (Py_ssize_t)bytes->size);
    tow_bytes_free(bytes);
    return object;
}

PyObject *text_object(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

void append_new(PyObject **list, PyObject *item)
{
    if (*list && (!item || PyList_Append(*list, item) != 0))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}
