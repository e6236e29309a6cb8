/* The part of cuFile that Towline calls. tests/gpu/abi.c checks every declaration against the real
 * headers of CUDA 12 and 13. */
#pragma once

#include "devices/cuda/api.h"

#include <sys/types.h>
#include <time.h>

/* Each is cuFile's constant of the same name, with "TOW_" put in front. */
enum {
    TOW_CUFILEOP_BASE_ERR = 5000,
    TOW_CU_FILE_DRIVER_NOT_INITIALIZED = 5001,
    TOW_CU_FILE_PLATFORM_NOT_SUPPORTED = 5007,
    TOW_CU_FILE_IO_NOT_SUPPORTED = 5008,
    TOW_CU_FILE_DEVICE_NOT_SUPPORTED = 5009,
    TOW_CU_FILE_CUDA_DRIVER_ERROR = 5011,
    TOW_CU_FILE_CUDA_MEMORY_TYPE_INVALID = 5013,
    TOW_CU_FILE_INVALID_MAPPING_SIZE = 5016,
    TOW_CU_FILE_INVALID_FILE_TYPE = 5018,
    TOW_CU_FILE_INVALID_FILE_OPEN_FLAG = 5019,
    TOW_CU_FILE_DIO_NOT_SET = 5020,
    TOW_CU_FILE_INVALID_VALUE = 5022,
    TOW_CU_FILE_MEMORY_ALREADY_REGISTERED = 5023,
    TOW_CU_FILE_PERMISSION_DENIED = 5025,
    TOW_CU_FILE_DRIVER_ALREADY_OPEN = 5026,
    TOW_CU_FILE_INTERNAL_ERROR = 5030,
    TOW_CU_FILE_BATCH_SUBMIT_FAILED = 5035,
    TOW_CU_FILE_GPU_MEMORY_PINNING_FAILED = 5036,
    TOW_CU_FILE_RDMA_REGISTER = 1,
    TOW_CU_FILE_RDMA_RELAXED_ORDERING = 2,
    TOW_CU_FILE_HANDLE_TYPE_OPAQUE_FD = 1,
    TOW_CUFILE_BATCH = 1,
    TOW_CUFILE_READ = 0,
    TOW_CUFILE_WRITE = 1,
    TOW_CUFILE_WAITING = 1,
    TOW_CUFILE_PENDING = 2,
    TOW_CUFILE_INVALID = 4,
    TOW_CUFILE_CANCELED = 8,
    TOW_CUFILE_COMPLETE = 16,
    TOW_CUFILE_TIMEOUT = 32,
};

/* CUfileError_t */
struct tow_cufile_result {
    unsigned err, cu_err;
};

/* CUfileDescr_t */
struct tow_cufile_descriptor {
    unsigned type;
    union {
        int fd;
        void *handle;
    } handle;
    const void *fs_ops;
};

/* CUfileIOParams_t */
struct tow_cufile_params {
    unsigned mode;
    void *devPtr_base;
    off_t file_offset, devPtr_offset;
    size_t size;
    void *fh;
    unsigned opcode;
    void *cookie;
};

/* CUfileIOEvents_t */
struct tow_cufile_event {
    void *cookie;
    unsigned status;
    size_t ret; /* a size, or a negative error */
};

#define TOW_CUFILE_RESULT TOW_CU_STRUCT(tow_cufile_result, CUfileError_t)

/* X(result, name, parameters). Each name is also the symbol in the library. */
// clang-format off
#define TOW_CUFILE_FUNCTIONS(X)                                                                    \
    X(TOW_CUFILE_RESULT, cuFileDriverOpen, (void))                                                 \
    X(TOW_CUFILE_RESULT, cuFileHandleRegister,                                                     \
      (void **, TOW_CU_STRUCT(tow_cufile_descriptor, CUfileDescr_t) *))                            \
    X(void, cuFileHandleDeregister, (void *))                                                      \
    X(TOW_CUFILE_RESULT, cuFileBufRegister, (const void *, size_t, int))                           \
    X(TOW_CUFILE_RESULT, cuFileBufDeregister, (const void *))                                      \
    X(TOW_CUFILE_RESULT, cuFileBatchIOSetUp, (void **, unsigned))                                  \
    X(TOW_CUFILE_RESULT, cuFileBatchIOSubmit,                                                      \
      (void *, unsigned, TOW_CU_STRUCT(tow_cufile_params, CUfileIOParams_t) *, unsigned))          \
    X(TOW_CUFILE_RESULT, cuFileBatchIOGetStatus,                                                   \
      (void *, unsigned, unsigned *, TOW_CU_STRUCT(tow_cufile_event, CUfileIOEvents_t) *,          \
       struct timespec *))                                                                         \
    X(TOW_CUFILE_RESULT, cuFileBatchIOCancel, (void *))                                            \
    X(void, cuFileBatchIODestroy, (void *))
// clang-format on
