/* A batch: entries of one CUDA context, which one thread takes through cuFile to their end. */
#pragma once

#include "backends/cufile/entry.h"

enum {
    TOW_CUFILE_BATCH_MAX = 128 /* the most entries that cuFile takes, unless configured for more */
};

struct tow_cufile_batch {
    struct tow_chain node;
    CUcontext context;
    void *handle; /* cuFile's handle of the batch; NULL until it is needed */
    unsigned capacity, count;
    int flags; /* for registering GPU memory, as in tow_cufile_place_find() */

    /* Called once for each entry, when cuFile is done with its memory. It must clear `op`. */
    void (*end)(void *owner, struct tow_cufile_entry *entry, enum tow_cufile_outcome outcome,
                tow_status status);
    void *owner;

    struct tow_cufile_entry entries[];
};

/* Blocks until every entry has ended. The batch can then be filled again. */
void tow_cufile_batch_run(struct tow_cufile_batch *batch);

/* Destroys the batch's handle and frees the batch. */
void tow_cufile_batch_free(struct tow_cufile_batch *batch);
