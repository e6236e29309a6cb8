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

TAKES_TUPLE(log_to)
{
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    tow_log_set_handler(fd < 0 ? NULL : write_line, (void *)(intptr_t)fd);
    Py_RETURN_NONE;
}

TAKES_OBJECT(log_level)
{
    const char *text;
    return to_text(object, &text) ? native_result(tow_log_set_level(text), NULL) : NULL;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "towline._core", NULL, -1};
    PyObject *module = PyModule_Create(&definition);
    bool good = module && handles_init(module) == 0 && memory_init() == 0 &&
                PyModule_AddStringConstant(module, "VERSION", tow_version()) == 0;
    for (struct function *one = functions; good && one; one = one->next)
        good = PyModule_AddFunctions(module, one->methods) == 0;
    if (!good)
        Py_CLEAR(module);
    return module;
}
