/* Reading the capsules of DLPack, whose structs have these layouts in versions 0 and 1. */
#include "ext.h"

struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* the strides are in elements, and may be NULL */
    uint64_t byte_offset;
};

struct dl_versioned {
    uint32_t major, minor;
    void *manager_ctx, *deleter;
    uint64_t flags;
    struct dl_tensor tensor;
};

static PyObject *tuple_of(const int64_t *numbers, int32_t count)
{
    PyObject *list = PyList_New(0);
    for (int32_t i = 0; list && i < count; i++)
        append_new(&list, PyLong_FromLong(numbers[i]));
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return tuple;
}

/* It leaves the capsule unused, so the memory lasts for as long as the capsule does. */
TAKES_OBJECT(dlpack_describe)
{
    const struct dl_versioned *versioned = PyCapsule_IsValid(object, "dltensor_versioned")
                                               ? PyCapsule_GetPointer(object, "dltensor_versioned")
                                               : NULL;
    if (versioned && versioned->major != 1)
        return PyErr_Format(PyExc_BufferError, "it is of DLPack %u", versioned->major);
    const struct dl_tensor *tensor =
        versioned ? &versioned->tensor : PyCapsule_GetPointer(object, "dltensor");
    if (!tensor)
        return NULL;
    return Py_BuildValue("k(ii)(iii)NNk", (uintptr_t)tensor->data + tensor->byte_offset,
                         tensor->device_type, tensor->device_id, tensor->code, tensor->bits,
                         tensor->lanes, tuple_of(tensor->shape, tensor->ndim),
                         tensor->strides ? tuple_of(tensor->strides, tensor->ndim)
                                         : Py_NewRef(Py_None),
                         versioned ? versioned->flags : 0);
}
