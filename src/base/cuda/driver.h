/* The CUDA driver, loaded when first needed. */
#ifndef TOW_BASE_CUDA_DRIVER_H
#define TOW_BASE_CUDA_DRIVER_H

#include "base/cuda/api.h"
#include "base/error.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TOW_CU_POINTER(name, symbol, parameters) unsigned(*name) parameters;

struct tow_cuda {
    TOW_CU_FUNCTIONS(TOW_CU_POINTER)
    TOW_CU_FUNCTIONS_12_2(TOW_CU_POINTER)
    TOW_CU_FUNCTIONS_12_8(TOW_CU_POINTER)
    TOW_CU_FUNCTIONS_13(TOW_CU_POINTER)
};

/* Usable once tow_cuda_load() has succeeded. */
extern struct tow_cuda tow_cu;

/* The first only finds the library, which leaves the process free to fork. The second initialises
 * it too. */
tow_status tow_cuda_load(void);
tow_status tow_cuda_start(void);

/* As the first, but quick where there is no driver, and it leaves the last error alone. */
bool tow_cuda_loaded(void);

/* A driver's result as a status. */
tow_status tow_cuda_check(unsigned result, const char *call);
#define tow_cuda_call(name, ...) tow_cuda_check(tow_cu.name(__VA_ARGS__), #name)

/* A device's primary context, which is kept from then on. */
tow_status tow_cuda_primary(uint64_t device, CUcontext *context);

/* Between these the thread has the context, and its calls spare other threads' graph captures. Only
 * an entry that succeeds needs a leave, which keeps the last error. */
struct tow_cuda_visit {
    unsigned capture_mode;
};
tow_status tow_cuda_enter(CUcontext context, struct tow_cuda_visit *visit);
void tow_cuda_leave(struct tow_cuda_visit *visit);

#endif
