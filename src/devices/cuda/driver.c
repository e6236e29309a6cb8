#include "devices/cuda/driver.h"

#include "base/library.h"

#define NEEDED(name, symbol, parameters) {#symbol, offsetof(struct tow_cuda, name), false},
#define OPTIONAL(name, symbol, parameters) {#symbol, offsetof(struct tow_cuda, name), true},

enum {
    DEVICES_MAX = 256
};

struct tow_cuda tow_cu;

// clang-format off
static const struct tow_symbol symbols[] = {
    TOW_CU_FUNCTIONS(NEEDED)
    TOW_CU_FUNCTIONS_12_1(OPTIONAL)
    TOW_CU_FUNCTIONS_12_2(OPTIONAL)
    TOW_CU_FUNCTIONS_12_8(OPTIONAL)
    TOW_CU_FUNCTIONS_13(OPTIONAL)
};
// clang-format on

static struct tow_library library = {
    "TOW_CUDA_LIB", {"libcuda.so.1"}, symbols, TOW_COUNT(symbols), &tow_cu};

tow_status tow_cuda_load(void)
{
    return tow_library_load(&library);
}

bool tow_cuda_loaded(void)
{
    return library.tried ? library.fault.status == TOW_OK : tow_cuda_load() == TOW_OK;
}

tow_status tow_cuda_start(void)
{
    tow_status status = tow_cuda_load();
    if (status == TOW_OK && tow_cuda_call(cuInit, 0) != TOW_OK)
        return tow_fail(TOW_ERR_UNSUPPORTED, "libcuda has no GPU to offer: %s", tow_last_error());
    return status;
}

tow_status tow_cuda_check(unsigned result, const char *call)
{
    if (result == TOW_CUDA_SUCCESS)
        return TOW_OK;
    const char *name = NULL;
    tow_cu.cuGetErrorName(result, &name);
    tow_set_error("%s gave %s (%u)", call, name ? name : "an unknown error", result);
    return result == TOW_CUDA_ERROR_OUT_OF_MEMORY   ? TOW_ERR_NO_MEMORY
           : result == TOW_CUDA_ERROR_NOT_SUPPORTED ? TOW_ERR_UNSUPPORTED
                                                    : TOW_ERR_IO;
}

tow_status tow_cuda_primary(uint64_t device, CUcontext *context)
{
    static _Atomic(CUcontext) kept[DEVICES_MAX];
    if (device < DEVICES_MAX && (*context = kept[device]))
        return TOW_OK;
    int handle;
    if (device >= DEVICES_MAX || tow_cu.cuDeviceGet(&handle, (int)device) != TOW_CUDA_SUCCESS)
        return tow_fail(TOW_ERR_INVALID, "there is no GPU %lu", device);
    tow_status status = tow_cuda_call(cuDevicePrimaryCtxRetain, context, handle);
    if (status == TOW_OK)
        kept[device] = *context;
    return status;
}

/* Threads that ask at once each make a copy, and the first copy is kept. That needs no lock, which
 * a fork could leave held. */
const char *tow_cuda_bus_id(uint64_t device)
{
    static _Atomic(char *) kept[DEVICES_MAX];
    if (device >= DEVICES_MAX)
        return NULL;
    if (!kept[device]) {
        char text[32] = "";
        int handle;
        if (tow_cu.cuDeviceGet(&handle, (int)device) != TOW_CUDA_SUCCESS ||
            tow_cu.cuDeviceGetPCIBusId(text, sizeof(text), handle) != TOW_CUDA_SUCCESS)
            text[0] = '\0';
        char *copy = strdup(text), *none = NULL;
        if (!atomic_compare_exchange_strong(&kept[device], &none, copy))
            free(copy);
    }
    const char *found = kept[device];
    return found && *found ? found : NULL;
}

tow_status tow_cuda_enter(void *context, struct tow_visit *visit)
{
    tow_status status = tow_cuda_call(cuCtxPushCurrent, context);
    visit->capture_mode = TOW_CU_STREAM_CAPTURE_MODE_RELAXED;
    if (status == TOW_OK)
        tow_cu.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    return status;
}

void tow_cuda_leave(struct tow_visit *visit)
{
    CUcontext context;
    tow_cu.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    tow_cu.cuCtxPopCurrent(&context);
}
