/* The buffer protocol, which the stable ABI declares only from Python 3.11. Python 3.10 exports the
 * same functions and has the same struct, so one module serves both. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

typedef struct {
    void *buf;
    PyObject *obj;
    Py_ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

enum {
    PyBUF_RECORDS_RO = 0x1c,
    PyBUF_C_CONTIGUOUS = 0x38,
    GET_BUFFER_SLOT = 1 /* Py_bf_getbuffer */
};

PyAPI_FUNC(int) PyObject_CheckBuffer(PyObject *object);
PyAPI_FUNC(int) PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
PyAPI_FUNC(int) PyBuffer_IsContiguous(const Py_buffer *view, char order);
PyAPI_FUNC(int) PyBuffer_FillInfo(Py_buffer *view, PyObject *owner, void *address, Py_ssize_t size,
                                  int readonly, int flags);
PyAPI_FUNC(void) PyBuffer_Release(Py_buffer *view);
