/* Initialisation, devices and contexts. */
#include "double.h"

#include <stdatomic.h>
#include <stdio.h>

enum {
    DEPTH_MAX = 32
};

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static atomic_bool initialised, forked;
static struct CUctx_st contexts[DEVICES] = {{0}, {1}};
static _Thread_local CUcontext stack[DEPTH_MAX];
static _Thread_local size_t depth;

void release(const int *held)
{
    pthread_mutex_unlock(&lock);
}

bool knob(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

CUresult started(void)
{
    return initialised && !forked ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUcontext current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

CUresult ready(void)
{
    return started() ?: current() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult check_device(int device)
{
    return started() ?: device >= 0 && device < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static CUresult check_context(CUcontext context)
{
    bool known = context >= contexts && context < contexts + DEVICES;
    return started() ?: known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

/* The driver is of no use to the child of a process that had initialised it. */
static void after_fork(void)
{
    forked = true;
    pthread_mutex_init(&lock, NULL);
}

CUresult cuInit(unsigned flags)
{
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (knob("CUDA_DOUBLE_NO_DEVICES"))
        return CUDA_ERROR_NO_DEVICE;
    if (!atomic_exchange(&initialised, true))
        pthread_atfork(NULL, NULL, after_fork);
    return started();
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAMED(result)                                                                              \
    {                                                                                              \
        result, #result                                                                            \
    }
    static const struct {
        CUresult result;
        const char *name;
    } names[] = {
        NAMED(CUDA_SUCCESS),
        NAMED(CUDA_ERROR_INVALID_VALUE),
        NAMED(CUDA_ERROR_OUT_OF_MEMORY),
        NAMED(CUDA_ERROR_NOT_INITIALIZED),
        NAMED(CUDA_ERROR_NO_DEVICE),
        NAMED(CUDA_ERROR_INVALID_DEVICE),
        NAMED(CUDA_ERROR_INVALID_CONTEXT),
        NAMED(CUDA_ERROR_INVALID_HANDLE),
        NAMED(CUDA_ERROR_MAP_FAILED),
        NAMED(CUDA_ERROR_NOT_READY),
        NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
        NAMED(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED),
        NAMED(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED),
        NAMED(CUDA_ERROR_NOT_SUPPORTED),
    };
    *name = NULL;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].result == error)
            *name = names[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    CUresult result = started();
    if (!result)
        *count = DEVICES;
    return result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    CUresult result = check_device(ordinal);
    if (!result)
        *device = ordinal;
    return result;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    CUresult result = check_device(device) ?: size > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        snprintf(name, size, "Test double %d", device);
    return result;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (attribute != CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)
        return CUDA_ERROR_INVALID_VALUE;
    *value = 1;
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    CUresult result = check_device(device);
    if (!result)
        *context = &contexts[device];
    return result;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    CUresult result = check_context(context);
    if (result || depth == DEPTH_MAX)
        return result ?: CUDA_ERROR_OUT_OF_MEMORY;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    CUresult result = ready();
    if (result)
        return result;
    if (context)
        *context = current();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current();
    return started();
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    CUresult result = context ? check_context(context) : started();
    if (result)
        return result;
    depth -= depth > 0;
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    context = context ?: current();
    CUresult result = check_context(context);
    if (!result)
        *id = context->device + 1;
    return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    static _Thread_local CUstreamCaptureMode kept;
    if (started() || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return started() ?: CUDA_ERROR_INVALID_VALUE;
    CUstreamCaptureMode previous = kept;
    kept = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
