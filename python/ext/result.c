/* Statuses as results and exceptions. */
#include "ext.h"

/* For the native API and for NIXL's: callables that make an exception from a status and a cause. */
static PyObject *error_makers[2];

static PyObject *result_or_raise(PyObject *maker, int status, PyObject *result)
{
    if (status >= 0) {
        handles_free_ended();
        return result ? result : PyLong_FromLong(status);
    }
    PyObject *cause = text_object(tow_last_error());
    Py_XDECREF(result);
    PyObject *error =
        cause ? PyObject_CallFunction(maker ? maker : PyExc_RuntimeError, "iN", status, cause)
              : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *native_result(tow_status status, void *result)
{
    return result_or_raise(error_makers[0], status, result);
}

PyObject *nixl_result(int status, void *result)
{
    return result_or_raise(error_makers[1], status, result);
}

TAKES_TUPLE(set_error_maker)
{
    int for_nixl;
    PyObject *maker;
    if (!PyArg_ParseTuple(args, "pO", &for_nixl, &maker))
        return NULL;
    PyObject *old = error_makers[for_nixl];
    error_makers[for_nixl] = Py_NewRef(maker);
    Py_XDECREF(old);
    Py_RETURN_NONE;
}
