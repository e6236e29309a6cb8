/* towline._core: flat functions over opaque handles, on which both Python APIs are written.
 * python/towline/_core.pyi lists them. A handle frees its object only when it is collected, so no
 * call can lose one while the GIL is released. */
#pragma once

#include "base/error.h"
#include "buffers.h"
#include "towline/towline.h"

enum handle_kind {
    LIST,
    AGENT,
    DISCOVERY,
    EXPORTER,
    PREPARED,
    REQUEST,
    TENSORS,
    TRANSFER,
    VIEW,
    FOREIGN /* it holds only its `extra` */
};

struct handle {
    PyVarObject base;
    enum handle_kind kind;
    PyObject *owner; /* kept alive until the object is freed, and a request has ended */
    struct handle *next_ended;
    union {
        tow_list *list;
        tow_agent *agent;
        tow_discovery *discovery;
        tow_exporter *exporter;
        tow_prepared *prepared;
        tow_request *request;
        tow_tensors *tensors;
        tow_transfer *transfer;
        Py_buffer view;
    };

    /* For another front end: its own struct, and what frees that in place of the union's object. */
    void (*destroy)(void *extra);
    uint64_t extra[];
};

int handles_init(PyObject *module);

/* A zeroed handle with `size` bytes of `extra`. It is safe to drop as it is. */
struct handle *handle_new_with(enum handle_kind kind, size_t size, void (*destroy)(void *extra));

static inline struct handle *handle_new(enum handle_kind kind)
{
    return handle_new_with(kind, 0, NULL);
}

/* Lets go of what dropped requests have kept alive, if they have ended. */
void handles_free_ended(void);

/* Makes a discovery or an exporter. `args` are an agent, which it keeps alive, and its settings. */
PyObject *companion_create(PyObject *args, enum handle_kind kind,
                           tow_status (*start)(tow_agent *, const tow_setting *, struct handle *));

/* The object as a handle of this kind, or NULL with TypeError. */
struct handle *handle_of(PyObject *object, enum handle_kind kind);

/* The `extra` of a handle that was made with `destroy`, or NULL with TypeError. */
void *extra_of(PyObject *object, void (*destroy)(void *extra));

/* Converters for "O&". Those named optional take None as NULL. */
int to_held(PyObject *object, enum handle_kind kind, void *pointer); /* the union's pointer */
int to_list(PyObject *object, void *list);
int to_optional_list(PyObject *object, void *list);
int to_agent(PyObject *object, void *agent);
int to_prepared(PyObject *object, void *prepared);
int to_request(PyObject *object, void *request);
int to_tensors(PyObject *object, void *tensors);
int to_transfer(PyObject *object, void *transfer);
int to_text(PyObject *object, void *text); /* str or bytes, without a zero */
int to_optional_text(PyObject *object, void *text);
int to_u64(PyObject *object, void *number);

/* Converts each item of a tuple to a pointer. The caller frees the array. */
void **pointers_of(PyObject *tuple, int (*convert)(PyObject *, void *));

/* A dict of text, as an array that ends with a NULL key. It starts zeroed, and must be released
 * even if reading it fails. */
struct settings {
    tow_setting *at;
    size_t count;
    PyObject *items; /* owns the texts */
};

bool settings_read(PyObject *dict, struct settings *settings);
void settings_release(struct settings *settings);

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
PyObject *nixl_result(int status, void *result);

/* Frees `bytes`. */
PyObject *take_bytes(tow_bytes *bytes);
PyObject *text_object(const char *text);

/* (name, usable, reason) */
PyObject *route_object(const tow_route_info *route);

PyObject *link_object(const tow_link_info *link);

/* A list of (sender, data). `*status` is a failure only if the list is empty. */
PyObject *take_notifications(tow_agent *agent, Py_ssize_t most, int timeout_ms, tow_status *status);

/* Appends `item`, which may be NULL, and drops it. On failure clears `*list`. */
void append_new(PyObject **list, PyObject *item);

/* The module's functions. Each adds itself as the module is loaded. */
struct function {
    PyMethodDef methods[2]; /* the second ends the array */
    struct function *next;
};
extern struct function *functions;

#define FUNCTION(name, flags, ...)                                                                 \
    static PyObject *py_##name(PyObject *module, __VA_ARGS__);                                     \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        static struct function function = {                                                        \
            {{#name, (PyCFunction)(void (*)(void))py_##name, flags}}};                             \
        function.next = functions;                                                                 \
        functions = &function;                                                                     \
    }                                                                                              \
    static PyObject *py_##name(PyObject *module, __VA_ARGS__)

/* Each begins the definition of towline._core.NAME, whose arguments are the tuple `args`, or one
 * `object`, or `count` objects at `args`. The hottest calls take the last form, since
 * PyArg_ParseTuple would be a tenth of their time. */
#define TAKES_TUPLE(name) FUNCTION(name, METH_VARARGS, PyObject *args)
#define TAKES_OBJECT(name) FUNCTION(name, METH_O, PyObject *object)
#define TAKES_VECTOR(name) FUNCTION(name, METH_FASTCALL, PyObject *const *args, Py_ssize_t count)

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

int memory_init(void);
