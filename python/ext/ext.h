/* towline._core: flat functions over opaque handles, on which both Python APIs are written.
 * python/towline/_core.pyi lists them. A handle frees its object only when it is collected, so no
 * call can lose one while the GIL is released. */
#ifndef TOW_PYTHON_EXT_H
#define TOW_PYTHON_EXT_H

#include "buffers.h"
#include "nixl/model/transfer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum handle_kind {
    LIST,
    AGENT,
    DISCOVERY,
    EXPORTER,
    PREPARED,
    REQUEST,
    VIEW
};

struct handle {
    PyObject base;
    enum handle_kind kind;
    PyObject *owner; /* kept alive until the object is freed, and a request has ended */
    struct handle *next_ended;
    union {
        tow_list *list;
        struct nx_agent *agent; /* the native API uses only its `agent` */
        tow_discovery *discovery;
        tow_exporter *exporter;
        struct nx_prepared prepared;
        struct nx_request request;
        Py_buffer view;
    };
};

int handles_init(PyObject *module);

/* Zeroed, and safe to drop as it is. */
struct handle *handle_new(enum handle_kind kind);

/* Lets go of what dropped requests have kept alive, if they have ended. */
void handles_free_ended(void);

struct handle *agent_handle_new(void);

/* From an agent and a dict of settings, a handle that keeps the agent alive. */
PyObject *companion_create(PyObject *args, enum handle_kind kind,
                           tow_status (*start)(tow_agent *, const tow_setting *, struct handle *));

/* NULL, with TypeError, for anything else. */
struct handle *handle_of(PyObject *object, enum handle_kind kind);

/* Converters for "O&". Those named optional take None as NULL. */
int to_list(PyObject *object, void *list);
int to_optional_list(PyObject *object, void *list);
int to_agent(PyObject *object, void *nx_agent);
int to_prepared(PyObject *object, void *nx_prepared);
int to_request(PyObject *object, void *nx_request);
int to_text(PyObject *object, void *text); /* str or bytes, without a zero */
int to_optional_text(PyObject *object, void *text);
int to_u64(PyObject *object, void *number);

/* A dict of text. The caller frees the parameters, also after a failure. */
bool read_params(PyObject *dict, struct nx_params *params);

/* The same, with the NULL key that ends an array of settings. */
bool read_settings(PyObject *dict, struct nx_params *settings);

/* Block indices, borrowed from an array if it holds 32-bit integers. Starts zeroed. */
struct indices {
    const uint32_t *at; /* NULL for None */
    size_t count;
    Py_buffer view;
    uint32_t *copy;
};

bool indices_read(PyObject *object, struct indices *indices);
void indices_release(struct indices *indices);

/* Whether a buffer holds native integers; `is_signed` may be NULL. */
bool holds_integers(const Py_buffer *view, bool *is_signed);

/* Each raises the exception for a failed status and returns NULL, or else returns `result`, which
 * is then a new reference. A NULL `result` gives the status as an int. */
PyObject *native_result(tow_status status, void *result);
PyObject *nixl_result(nx_status status, void *result);

/* Frees `bytes`. */
PyObject *take_bytes(tow_bytes *bytes);
PyObject *text_object(const char *text);

/* (name, usable, reason) */
PyObject *route_object(const tow_route_info *route);

/* A list of (sender, data). `*status` is a failure only if the list is empty. */
PyObject *take_notifications(tow_agent *agent, Py_ssize_t most, int timeout_ms, tow_status *status);

/* Appends `item`, which may be NULL, and drops it. On failure clears `*list`. */
void append_new(PyObject **list, PyObject *item);

/* The hottest calls read their arguments directly, since PyArg_ParseTuple would be a tenth of them.
 */
#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

static inline bool has_count(Py_ssize_t count, Py_ssize_t wanted)
{
    return count == wanted || PyErr_Format(PyExc_TypeError, "expected %zd arguments", wanted);
}

static inline bool to_unsigned(PyObject *object, unsigned *number)
{
    *number = (unsigned)PyLong_AsUnsignedLongMask(object);
    return *number != UINT_MAX || !PyErr_Occurred();
}

/* Evaluates an expression with the GIL released. */
#define WITHOUT_GIL(expression)                                                                    \
    ({                                                                                             \
        PyThreadState *saved_thread = PyEval_SaveThread();                                         \
        __auto_type outcome = (expression);                                                        \
        PyEval_RestoreThread(saved_thread);                                                        \
        outcome;                                                                                   \
    })

extern PyMethodDef agent_functions[], discovery_functions[], handle_functions[], list_functions[],
    memory_functions[], metrics_functions[], nixl_functions[], request_functions[],
    storage_functions[];

int memory_init(void);

#endif
