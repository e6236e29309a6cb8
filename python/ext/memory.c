/* Shareable memory as a buffer, and other objects' buffers as addresses. */
#include "ext.h"

struct memory {
    PyObject base;
    void *address;
    Py_ssize_t size;
};

static PyTypeObject *memory_type;

static void memory_dealloc(PyObject *object)
{
    (void)WITHOUT_GIL(tow_free(((struct memory *)object)->address));
    PyObject_Free(object);
    Py_DECREF(memory_type);
}

static int memory_export(PyObject *object, Py_buffer *view, int flags)
{
    const struct memory *memory = (struct memory *)object;
    return PyBuffer_FillInfo(view, object, memory->address, memory->size, 0, flags);
}

int memory_init(void)
{
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, memory_dealloc}, {GET_BUFFER_SLOT, memory_export}, {0, NULL}};
    static PyType_Spec spec = {"towline._core.Memory", sizeof(struct memory), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    memory_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return memory_type ? 0 : -1;
}

TAKES_OBJECT(alloc)
{
    uint64_t size;
    if (!to_u64(object, &size))
        return NULL;
    struct memory *memory = (struct memory *)PyType_GenericAlloc(memory_type, 0);
    if (!memory)
        return NULL;
    memory->size = (Py_ssize_t)size;
    return native_result(WITHOUT_GIL(tow_alloc(size, &memory->address)), memory);
}

/* The handle keeps the object from being freed or resized. */
TAKES_OBJECT(hold_buffer)
{
    struct handle *handle = handle_new(VIEW);
    if (!handle || PyObject_GetBuffer(object, &handle->view, PyBUF_C_CONTIGUOUS) != 0) {
        Py_XDECREF((PyObject *)handle);
        return NULL;
    }
    const Py_buffer *view = &handle->view;
    return Py_BuildValue("NKnnN", handle, (unsigned long long)(uintptr_t)view->buf, view->len,
                         view->ndim > 1 ? view->shape[0] : 1, PyBool_FromLong(view->readonly));
}

/* Where the element with all indices 0 is, in a buffer with any strides. */
TAKES_OBJECT(buffer_address)
{
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) != 0)
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(view.buf);
    PyBuffer_Release(&view);
    return address;
}
