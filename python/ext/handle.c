#include "ext.h"

static PyTypeObject *handle_type;

/* Handles that were dropped while their requests ran with an `owner`, and whose requests have
 * ended since. A worker cannot take the GIL, so they wait here to be freed. */
static _Atomic(struct handle *) ended;

static void note_end(void *arg)
{
    struct handle *handle = arg;
    handle->next_ended = ended;
    while (!atomic_compare_exchange_weak(&ended, &handle->next_ended, handle)) {
    }
}

static void handle_free(struct handle *handle)
{
    Py_XDECREF(handle->owner);
    PyObject_Free(handle);
    Py_DECREF(handle_type);
}

void handles_free_ended(void)
{
    if (!ended)
        return;
    for (struct handle *handle = atomic_exchange(&ended, NULL), *next; handle; handle = next) {
        next = handle->next_ended;
        handle_free(handle);
    }
}

static void handle_dealloc(PyObject *object)
{
    struct handle *handle = (struct handle *)object;
    if (handle->destroy)
        handle->destroy(handle->extra);
    switch (handle->destroy ? FOREIGN : handle->kind) {
    case LIST:
        tow_list_destroy(handle->list);
        break;
    case AGENT:
        if (handle->agent)
            tow_agent_wind_down(handle->agent, 0); /* a collector must not wait for a frozen peer */
        (void)WITHOUT_GIL(tow_agent_destroy(handle->agent));
        break;
    case DISCOVERY:
        if (handle->discovery)
            (void)WITHOUT_GIL((tow_discovery_destroy(handle->discovery), 0));
        break;
    case EXPORTER:
        (void)WITHOUT_GIL((tow_exporter_destroy(handle->exporter), 0));
        break;
    case PREPARED:
        tow_prepared_release(handle->prepared);
        break;
    case REQUEST:
        if (!handle->owner)
            tow_request_detach(handle->request);
        else if (tow_request_detach_then(handle->request, note_end, handle))
            return;
        break;
    case TENSORS:
        if (WITHOUT_GIL(tow_tensors_destroy(handle->tensors)) != TOW_OK)
            handle->owner = NULL; /* a frozen peer may still use the memory, so it is never freed */
        break;
    case TRANSFER:
        (void)WITHOUT_GIL((tow_transfer_release(handle->transfer), 0));
        break;
    case VIEW:
        PyBuffer_Release(&handle->view);
        break;
    case FOREIGN:
        break;
    }
    handle_free(handle);
}

int handles_init(PyObject *module)
{
    static PyType_Slot slots[] = {{Py_tp_dealloc, handle_dealloc}, {0, NULL}};
    static PyType_Spec spec = {"towline._core.Handle", sizeof(struct handle), 1,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return handle_type ? PyModule_AddType(module, handle_type) : -1;
}

struct handle *handle_new_with(enum handle_kind kind, size_t size, void (*destroy)(void *extra))
{
    struct handle *handle = (struct handle *)PyType_GenericAlloc(handle_type, (Py_ssize_t)size);
    if (handle) {
        handle->kind = kind;
        handle->destroy = destroy;
    }
    return handle;
}

struct handle *handle_of(PyObject *object, enum handle_kind kind)
{
    if (Py_TYPE(object) == handle_type && ((struct handle *)object)->kind == kind)
        return (struct handle *)object;
    return (struct handle *)PyErr_Format(PyExc_TypeError, "%R is not the right kind of handle",
                                         object);
}

void *extra_of(PyObject *object, void (*destroy)(void *extra))
{
    if (Py_TYPE(object) == handle_type && ((struct handle *)object)->destroy == destroy)
        return ((struct handle *)object)->extra;
    return PyErr_Format(PyExc_TypeError, "%R is not the right kind of handle", object);
}

/* Replaces the object that an agent keeps alive until it is closed, or a request until it ends. */
TAKES_TUPLE(keep)
{
    struct handle *handle;
    PyObject *kept;
    if (!PyArg_ParseTuple(args, "O!O", handle_type, &handle, &kept))
        return NULL;
    PyObject *old = handle->owner;
    handle->owner = Py_NewRef(kept);
    Py_XDECREF(old);
    handles_free_ended();
    Py_RETURN_NONE;
}

int to_held(PyObject *object, enum handle_kind kind, void *pointer)
{
    struct handle *handle = handle_of(object, kind);
    return handle && memcpy(pointer, &handle->list, sizeof(void *));
}

int to_list(PyObject *object, void *list)
{
    return to_held(object, LIST, list);
}

int to_optional_list(PyObject *object, void *list)
{
    *(tow_list **)list = NULL;
    return object == Py_None || to_list(object, list);
}

int to_agent(PyObject *object, void *agent)
{
    return to_held(object, AGENT, agent);
}

int to_prepared(PyObject *object, void *prepared)
{
    return to_held(object, PREPARED, prepared);
}

int to_request(PyObject *object, void *request)
{
    return to_held(object, REQUEST, request);
}
