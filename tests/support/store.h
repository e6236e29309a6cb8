/* Storage behind the target of a pair. A store reaches its bytes without Towline. */
#pragma once

#include "support/check.h"

struct store {
    tow_memory type;
    const char *route;

    /* Optional. Whether this machine can have such a store; if not, it prints why. */
    bool (*possible)(void);

    /* Optional. Prepares a new agent. */
    void (*configure)(tow_agent *agent);

    /* Makes `size` zeros, and returns their device. */
    uint64_t (*create)(size_t size);

    /* The metadata that registers a device. Valid until the next call. */
    const char *(*describe)(uint64_t device);

    void (*read)(uint64_t device, uint64_t offset, void *bytes, size_t size);
    void (*write)(uint64_t device, uint64_t offset, const void *bytes, size_t size);

    /* Removes all that create() made. */
    void (*clear)(void);
};

/* The one in use, or NULL. */
extern const struct store *store;

/* By descriptor, by path with O_DIRECT, and a loop device by descriptor with O_DIRECT. */
extern const struct store file_store, direct_store, loop_store;

/* By path with O_DIRECT, for GPU memory. */
extern const struct store cufile_store;

/* Objects on a real server, which possible() starts: MinIO, Garage and Azurite. */
extern const struct store s3_store, garage_store, azure_store;
