/* The module itself, its exceptions and its log. */
#include "ext.h"

#include <limits.h>
#include <unistd.h>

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

static PyObject *set_error_maker(PyObject *module, PyObject *args)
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

/* Workers log while they hold locks, so they must not wait for the GIL. */
static void write_line(void *fd, tow_log_level level, const char *line)
{
    char record[PIPE_BUF];
    int size = snprintf(record, sizeof(record), "%d%.4000s\n", (int)level, line);
    if (write((int)(intptr_t)fd, record, (size_t)size) != size)
        fprintf(stderr, "towline: %s\n", line);
}

static PyObject *log_to(PyObject *module, PyObject *args)
{
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    tow_log_set_handler(fd < 0 ? NULL : write_line, (void *)(intptr_t)fd);
    Py_RETURN_NONE;
}

static PyObject *log_level(PyObject *module, PyObject *level)
{
    const char *text;
    return to_text(level, &text) ? native_result(tow_log_set_level(text), NULL) : NULL;
}

static PyMethodDef module_functions[] = {
    {"set_error_maker", set_error_maker, METH_VARARGS},
    {"log_to", log_to, METH_VARARGS},
    {"log_level", log_level, METH_O},
    {NULL},
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "towline._core", NULL, -1,
                                     module_functions};
    PyMethodDef *groups[] = {agent_functions,   discovery_functions, list_functions,
                             memory_functions,  nixl_functions,      request_functions,
                             storage_functions, metrics_functions,   handle_functions};
    PyObject *module = PyModule_Create(&definition);
    bool good = module && handles_init(module) == 0 && memory_init() == 0 &&
                PyModule_AddStringConstant(module, "VERSION", tow_version()) == 0;
    for (size_t i = 0; good && i < TOW_COUNT(groups); i++)
        good = PyModule_AddFunctions(module, groups[i]) == 0;
    if (!good)
        Py_CLEAR(module);
    return module;
}
