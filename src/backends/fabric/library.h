/* libfabric. It is loaded when first needed and never unloaded. */
#pragma once

#include "base/error.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

/* The functions that libfabric exports. All others are inline, and call through its objects. */
struct tow_libfabric {
    __typeof__(fi_version) *version;
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_freeinfo) *freeinfo;
    __typeof__(fi_fabric) *fabric;
    __typeof__(fi_strerror) *strerror;

    uint32_t api; /* the version that Towline asks for */
};

/* Usable once tow_libfabric_load() has succeeded. */
extern struct tow_libfabric tow_fi;

/* The first version of the API with dmabuf. Its structs are longer than older headers say, so those
 * that Towline allocates have so many zeroed bytes to spare. */
#define TOW_FABRIC_DMABUF_API FI_VERSION(1, 20)
enum {
    TOW_FABRIC_SPARE = 64
};

/* Fails with the cause and the cure if there is no usable libfabric. */
tow_status tow_libfabric_load(void);

/* The result of libfabric's function `call` as a status, and a failure as the last error too. */
tow_status tow_fabric_check(ssize_t result, const char *call);

/* Closes any object of libfabric's, given the pointer to it, which may be NULL. */
static inline void tow_fabric_close(void *object)
{
    if (object)
        fi_close(object);
}
