/* The CUDA driver, loaded when first needed. */
#pragma once

#include "devices/cuda/api.h"
#include "spi/device.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TOW_CU_POINTER(name, symbol, parameters) unsigned(*name) parameters;

struct tow_cuda {
    TOW_CU_FUNCTIONS(TOW_CU_POINTER)
    TOW_CU_FUNCTIONS_12_1(TOW_CU_POINTER)
    TOW_CU_FUNCTIONS_12_2(TOW_CU_POINTER)
    TOW_CU_FUNCTIONS_12_8(TOW_CU_POINTER)
    TOW_CU_FUNCTIONS_13(TOW_CU_POINTER)
};

/* Usable once tow_cuda_load() has succeeded. */
extern struct tow_cuda tow_cu;

/* Finds the library without initialising it, which leaves the process free to fork. */
tow_status tow_cuda_load(void);

/* Loads the library and initialises the driver. */
tow_status tow_cuda_start(void);

/* Whether tow_cuda_load() succeeds. After the first call it leaves the last error alone. */
bool tow_cuda_loaded(void);

/* A driver's result as a status. */
tow_status tow_cuda_check(unsigned result, const char *call);
#define tow_cuda_call(name, ...) tow_cuda_check(tow_cu.name(__VA_ARGS__), #name)

/* A device's primary context, which is kept from then on. */
tow_status tow_cuda_primary(uint64_t device, CUcontext *context);

/* bus_id() of spi/device.h. */
const char *tow_cuda_bus_id(uint64_t device);

/* enter() and leave() of spi/device.h. Calls between them spare other threads' graph captures. */
tow_status tow_cuda_enter(void *context, struct tow_visit *visit);
void tow_cuda_leave(struct tow_visit *visit);

/* Makes one call of the driver in a context, and gives its status. */
#define tow_cuda_call_in(context, name, ...)                                                       \
    ({                                                                                             \
        struct tow_visit inside;                                                                   \
        tow_status outcome = tow_cuda_enter(context, &inside);                                     \
        if (outcome == TOW_OK) {                                                                   \
            outcome = tow_cuda_call(name, __VA_ARGS__);                                            \
            tow_cuda_leave(&inside);                                                               \
        }                                                                                          \
        outcome;                                                                                   \
    })
