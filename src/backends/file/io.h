/* One stretch of a file, and the memory that it moves to or from. */
#ifndef TOW_BACKENDS_FILE_IO_H
#define TOW_BACKENDS_FILE_IO_H

#include "engines/storage/carrier.h"

#include <sys/uio.h>

#define TOW_IO_BYTES TOW_MIB

enum {
    TOW_IO_VECTORS = 128
};

struct tow_io {
    struct tow_chain node;
    struct tow_op *op;
    struct tow_file *file;           /* NULL if there is nothing to do */
    const struct tow_region *memory; /* NULL if there are several, which a GPU's never are */
    bool writes, syncs;              /* the second moves nothing, and makes the file durable */
    bool sorts;                      /* it moves nothing, and makes the op's order */
    bool fragile;                    /* some of its memory is; see struct tow_facts */
    struct tow_slice slice;          /* in that order */

    /* What is left. */
    uint64_t offset, size;
    uint64_t failed_bytes; /* what was left when it failed */
    struct iovec *next;
    unsigned count;
    struct iovec vectors[TOW_IO_VECTORS];
};

/* Takes the next blocks that are adjacent in one file, from the op's cursor. */
void tow_io_cut(struct tow_io *io, struct tow_op *op);

/* Makes it the one that sorts the op. It counts as a write to the op's first file, and so waits for
 * nothing that the op would not. */
void tow_io_cut_sort(struct tow_io *io, struct tow_op *op);

/* Takes the next file that the op has not synced. Its `state` has a flag for each remote region. */
void tow_io_cut_sync(struct tow_io *io, struct tow_op *op);

/* Whether the kernel takes what is left as it is. */
bool tow_io_aligned(const struct tow_io *io);

void tow_io_advance(struct tow_io *io, uint64_t size);

/* Reads what is in the page cache. */
void tow_io_try(struct tow_io *io);

/* Blocks until all is moved, whatever its alignment. Only for threads that take no signals, since a
 * size limit raises SIGXFSZ. */
tow_status tow_io_run(struct tow_io *io);

static inline struct tow_io *tow_io_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_io, node);
}

#endif
