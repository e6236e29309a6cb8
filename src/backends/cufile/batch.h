/* Entries of one context, which one thread takes through cuFile until all have ended. */
#ifndef TOW_BACKENDS_CUFILE_BATCH_H
#define TOW_BACKENDS_CUFILE_BATCH_H

#include "backends/cufile/entry.h"

enum {
    TOW_CUFILE_BATCH_MAX = 128 /* what cuFile takes unless it is configured otherwise */
};

struct tow_cufile_batch {
    struct tow_chain node;
    CUcontext context;
    void *handle; /* NULL until it is needed */
    unsigned capacity, count;
    int flags; /* for buffers */

    /* Gets each entry once, when cuFile is done with its memory, and sets its `op` to NULL. */
    void (*end)(void *owner, struct tow_cufile_entry *entry, enum tow_cufile_outcome outcome,
                tow_status status);
    void *owner;

    struct tow_cufile_entry entries[];
};

/* Blocks. */
void tow_cufile_batch_run(struct tow_cufile_batch *batch);

void tow_cufile_batch_free(struct tow_cufile_batch *batch);

#endif
