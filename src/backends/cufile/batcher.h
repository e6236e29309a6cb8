/* The carrier of the route `cufile`. Each of its threads cuts a batch from the parts on one volume,
 * and takes that batch through cuFile. No caller's thread enters cuFile, which may block in any
 * call. */
#pragma once

#include "base/crew.h"
#include "engines/storage/carrier.h"

/* The settings of docs/cufile.md. */
struct tow_cufile_options {
    uint64_t depth, batch, entry_size, threads;
    int flags; /* for cuFileBufRegister(), or TOW_CUFILE_UNREGISTERED */
};

/* The backend's instance. All that follows `base` is under the queue's lock. */
struct tow_batcher {
    struct tow_file_carrier base;
    struct tow_cufile_options options;
    bool used;       /* it has taken an op, so `options` are fixed */
    bool has_warned; /* it has logged that cuFile refuses a request */
    struct tow_chain spare_batches;
    struct tow_crew crew;
};

/* Starts no thread. NULL without memory. */
struct tow_batcher *tow_batcher_create(const struct tow_cufile_options *options,
                                       struct tow_services *services);

/* Serves as close() in struct tow_backend. */
void tow_batcher_close(void *instance);
