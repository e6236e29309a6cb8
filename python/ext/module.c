/* The module itself, and its log. */
#include "ext.h"

#include <limits.h>
#include <unistd.h>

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
                             storage_functions, metrics_functions,   handle_functions,
                             result_functions};
    PyObject *module = PyModule_Create(&definition);
    bool good = module && handles_init(module) == 0 && memory_init() == 0 &&
                PyModule_AddStringConstant(module, "VERSION", tow_version()) == 0;
    for (size_t i = 0; good && i < TOW_COUNT(groups); i++)
        good = PyModule_AddFunctions(module, groups[i]) == 0;
    if (!good)
        Py_CLEAR(module);
    return module;
}
