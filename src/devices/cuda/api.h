/* The part of CUDA's driver API that Towline calls, declared here so that building needs no
 * toolkit. tests/gpu/abi.c holds every line of it against the real headers of CUDA 12 and 13. */
#pragma once

#include <stddef.h>

typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef unsigned long long CUdeviceptr;
typedef unsigned long long CUmemGenericAllocationHandle;

/* Each is the driver's constant without "TOW_". */
enum {
    TOW_CUDA_SUCCESS = 0,
    TOW_CUDA_ERROR_OUT_OF_MEMORY = 2,
    TOW_CUDA_ERROR_NOT_READY = 600,
    TOW_CUDA_ERROR_NOT_SUPPORTED = 801,
    TOW_CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    TOW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    TOW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    TOW_CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
    TOW_CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    TOW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    TOW_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    TOW_CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    TOW_CU_POINTER_ATTRIBUTE_MAPPED = 13,
    TOW_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES = 14,
    TOW_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,
    TOW_CU_POINTER_ATTRIBUTE_MAPPING_SIZE = 18,
    TOW_CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR = 19,
    TOW_CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID = 20,
    TOW_CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM = 91,
    TOW_CU_CTX_SYNC_MEMOPS = 128,
    TOW_CU_MEMORYTYPE_HOST = 1,
    TOW_CU_MEMORYTYPE_DEVICE = 2,
    TOW_CU_MEMORYTYPE_UNIFIED = 4,
    TOW_CU_MEM_ATTACH_GLOBAL = 1,
    TOW_CU_MEMHOSTREGISTER_PORTABLE = 1,
    TOW_CU_STREAM_NON_BLOCKING = 1,
    TOW_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    TOW_CU_EVENT_DISABLE_TIMING = 2,
    TOW_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
    TOW_CU_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1,
    TOW_CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION = 4,
    TOW_CU_MEM_LOCATION_TYPE_DEVICE = 1,
    TOW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1,
    TOW_CU_MEM_HANDLE_TYPE_FABRIC = 8,
    TOW_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1,
    TOW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
};

/* CUipcMemHandle */
struct tow_cu_handle {
    char reserved[64];
};

/* CUuuid */
struct tow_cu_uuid {
    char bytes[16];
};

/* CUmemLocation */
struct tow_cu_location {
    unsigned type;
    int id;
};

/* CUmemAccessDesc */
struct tow_cu_access {
    struct tow_cu_location location;
    unsigned flags;
};

/* CUmemcpyAttributes */
struct tow_cu_batch {
    unsigned srcAccessOrder;
    struct tow_cu_location srcLocHint, dstLocHint;
    unsigned flags;
};

/* CUDA_MEMCPY2D */
struct tow_cu_copy_2d {
    size_t srcXInBytes, srcY;
    unsigned srcMemoryType;
    const void *srcHost;
    CUdeviceptr srcDevice;
    void *srcArray;
    size_t srcPitch;
    size_t dstXInBytes, dstY;
    unsigned dstMemoryType;
    void *dstHost;
    CUdeviceptr dstDevice;
    void *dstArray;
    size_t dstPitch;
    size_t WidthInBytes, Height;
};

/* The check puts the real structures in these places. */
#ifndef TOW_CU_STRUCT
#define TOW_CU_STRUCT(ours, theirs) struct ours
#endif

/* X(name, symbol, parameters). Each returns a CUresult, and an enum is an unsigned. */
// clang-format off
#define TOW_CU_FUNCTIONS(X)                                                                        \
    X(cuInit, cuInit, (unsigned))                                                                  \
    X(cuGetErrorName, cuGetErrorName, (unsigned, const char **))                                   \
    X(cuDriverGetVersion, cuDriverGetVersion, (int *))                                             \
    X(cuDeviceGetCount, cuDeviceGetCount, (int *))                                                 \
    X(cuDeviceGet, cuDeviceGet, (int *, int))                                                      \
    X(cuDeviceGetName, cuDeviceGetName, (char *, int, int))                                        \
    X(cuDeviceGetPCIBusId, cuDeviceGetPCIBusId, (char *, int, int))                                \
    X(cuDeviceGetAttribute, cuDeviceGetAttribute, (int *, unsigned, int))                          \
    X(cuDevicePrimaryCtxGetState, cuDevicePrimaryCtxGetState, (int, unsigned *, int *))            \
    X(cuDeviceGetUuid_v2, cuDeviceGetUuid_v2, (TOW_CU_STRUCT(tow_cu_uuid, CUuuid) *, int))         \
    X(cuDeviceCanAccessPeer, cuDeviceCanAccessPeer, (int *, int, int))                             \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, (CUcontext *, int))                      \
    X(cuCtxPushCurrent, cuCtxPushCurrent_v2, (CUcontext))                                          \
    X(cuCtxPopCurrent, cuCtxPopCurrent_v2, (CUcontext *))                                          \
    X(cuCtxGetId, cuCtxGetId, (CUcontext, unsigned long long *))                                   \
    X(cuCtxGetFlags, cuCtxGetFlags, (unsigned *))                                                  \
    X(cuThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, (unsigned *))          \
    X(cuPointerGetAttributes, cuPointerGetAttributes, (unsigned, unsigned *, void **, CUdeviceptr))\
    X(cuPointerSetAttribute, cuPointerSetAttribute, (const void *, unsigned, CUdeviceptr))         \
    X(cuMemAlloc, cuMemAlloc_v2, (CUdeviceptr *, size_t))                                          \
    X(cuMemAllocManaged, cuMemAllocManaged, (CUdeviceptr *, size_t, unsigned))                     \
    X(cuMemFree, cuMemFree_v2, (CUdeviceptr))                                                      \
    X(cuMemHostRegister, cuMemHostRegister_v2, (void *, size_t, unsigned))                         \
    X(cuMemHostUnregister, cuMemHostUnregister, (void *))                                          \
    X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle,                                    \
      (CUmemGenericAllocationHandle *, void *))                                                    \
    X(cuMemRelease, cuMemRelease, (CUmemGenericAllocationHandle))                                  \
    X(cuMemExportToShareableHandle, cuMemExportToShareableHandle,                                  \
      (void *, CUmemGenericAllocationHandle, unsigned, unsigned long long))                        \
    X(cuMemImportFromShareableHandle, cuMemImportFromShareableHandle,                              \
      (CUmemGenericAllocationHandle *, void *, unsigned))                                          \
    X(cuMemAddressReserve, cuMemAddressReserve,                                                    \
      (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long))                            \
    X(cuMemAddressFree, cuMemAddressFree, (CUdeviceptr, size_t))                                   \
    X(cuMemMap, cuMemMap,                                                                          \
      (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long))             \
    X(cuMemUnmap, cuMemUnmap, (CUdeviceptr, size_t))                                               \
    X(cuMemSetAccess, cuMemSetAccess,                                                              \
      (CUdeviceptr, size_t, const TOW_CU_STRUCT(tow_cu_access, CUmemAccessDesc) *, size_t))        \
    X(cuMemsetD8Async, cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream))            \
    X(cuMemcpyAsync, cuMemcpyAsync, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                  \
    X(cuMemcpyPeerAsync, cuMemcpyPeerAsync,                                                        \
      (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream))                          \
    X(cuMemcpy2DAsync, cuMemcpy2DAsync_v2,                                                         \
      (const TOW_CU_STRUCT(tow_cu_copy_2d, CUDA_MEMCPY2D) *, CUstream))                            \
    X(cuStreamCreate, cuStreamCreate, (CUstream *, unsigned))                                      \
    X(cuStreamSynchronize, cuStreamSynchronize, (CUstream))                                        \
    X(cuStreamQuery, cuStreamQuery, (CUstream))                                                    \
    X(cuStreamGetCtx, cuStreamGetCtx, (CUstream, CUcontext *))                                     \
    X(cuEventCreate, cuEventCreate, (CUevent *, unsigned))                                         \
    X(cuEventRecord, cuEventRecord, (CUevent, CUstream))                                           \
    X(cuEventQuery, cuEventQuery, (CUevent))                                                       \
    X(cuEventDestroy, cuEventDestroy_v2, (CUevent))                                                \
    X(cuIpcGetMemHandle, cuIpcGetMemHandle,                                                        \
      (TOW_CU_STRUCT(tow_cu_handle, CUipcMemHandle) *, CUdeviceptr))                               \
    X(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2,                                                   \
      (CUdeviceptr *, TOW_CU_STRUCT(tow_cu_handle, CUipcMemHandle), unsigned))                     \
    X(cuMemGetHandleForAddressRange, cuMemGetHandleForAddressRange,                                \
      (void *, CUdeviceptr, size_t, unsigned, unsigned long long))                                 \
    X(cuIpcCloseMemHandle, cuIpcCloseMemHandle, (CUdeviceptr))

/* A driver may lack these. They go by their symbols, whose signatures never change. */
#define TOW_CU_FUNCTIONS_12_1(X)                                                                   \
    X(cuCtxSetFlags, cuCtxSetFlags, (unsigned))
#define TOW_CU_FUNCTIONS_12_2(X)                                                                   \
    X(cuMemAdvise_v2, cuMemAdvise_v2,                                                              \
      (CUdeviceptr, size_t, unsigned, TOW_CU_STRUCT(tow_cu_location, CUmemLocation)))              \
    X(cuMemPrefetchAsync_v2, cuMemPrefetchAsync_v2,                                                \
      (CUdeviceptr, size_t, TOW_CU_STRUCT(tow_cu_location, CUmemLocation), unsigned, CUstream))
#define TOW_CU_FUNCTIONS_12_8(X)                                                                   \
    X(cuMemcpyBatchAsync, cuMemcpyBatchAsync,                                                      \
      (CUdeviceptr *, CUdeviceptr *, size_t *, size_t,                                             \
       TOW_CU_STRUCT(tow_cu_batch, CUmemcpyAttributes) *, size_t *, size_t, size_t *, CUstream))
#define TOW_CU_FUNCTIONS_13(X)                                                                     \
    X(cuMemcpyBatchAsync_v2, cuMemcpyBatchAsync_v2,                                                \
      (CUdeviceptr *, CUdeviceptr *, size_t *, size_t,                                             \
       TOW_CU_STRUCT(tow_cu_batch, CUmemcpyAttributes) *, size_t *, size_t, CUstream))
// clang-format on
