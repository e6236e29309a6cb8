/* Copy kernels. */
#pragma once

#include "base/util.h"

#include <sys/uio.h>

/* From this size on, a request's destination is written past the CPU's cache. */
#define TOW_STREAMING_BYTES (2 * TOW_MIB)

struct tow_move {
    char *to;
    const char *from;
    size_t size;
};

/* Up to this size, a block is so short that the memory's latency is hidden only by fetching several
 * ahead. Evenly spaced ones are then better described as a whole than one by one. */
#define TOW_ROW_BYTES 2048

/* `count` moves, of which each starts one stride after the one before on either side. */
struct tow_strided_move {
    struct tow_move first;
    size_t count, to_stride, from_stride;
};

/* Copies a batch, fetching blocks while those before them move. With `streaming` the
 * stores bypass the cache, which pays when the destination would not fit there anyway. Either way
 * they are ordered before the caller's later stores. */
void tow_copy(const struct tow_move *moves, size_t count, bool streaming);

/* Likewise for moves of at most TOW_ROW_BYTES each. */
void tow_copy_strided(const struct tow_strided_move *rows, bool streaming);

/* Ends the sentence of a failure to reach fragile memory (see struct tow_facts). */
#define TOW_UNBACKED                                                                               \
    "the memory has no pages behind it, as when its file is truncated or its file system is full"

/* Copies a batch of which either side may be fragile, at under half the speed. Where tow_copy()
 * would raise SIGBUS this fails with TOW_ERR_IO, having copied some of the bytes. */
tow_status tow_copy_checked(const struct tow_move *moves, size_t count);

/* The same for evenly spaced moves. */
tow_status tow_copy_strided_checked(const struct tow_strided_move *rows);

/* tow_copy_checked() if `fragile`, and otherwise tow_copy(). */
static inline tow_status tow_copy_safely(const struct tow_move *moves, size_t count, bool streaming,
                                         bool fragile)
{
    if (fragile)
        return tow_copy_checked(moves, count);
    tow_copy(moves, count, streaming);
    return TOW_OK;
}

/* Before the kernel copies scattered memory: has the CPU look up the first pages together. */
void tow_touch_pages(const struct iovec *iov, size_t count);

struct tow_copy_kernel {
    const char *name;

    /* Moves whole 64-byte lines to an aligned destination. Unless `ahead` is NULL, it also fetches
     * as many lines from there. */
    void (*move)(char *to, const char *from, size_t lines, const char *ahead, bool streaming);

    /* Makes moves that are all of one size, which is at least two lines. They are at the
     * strides of `rows`, unless they are `listed`. */
    void (*move_rows)(const struct tow_strided_move *rows, const struct tow_move *listed,
                      bool streaming);
};

/* The kernels that this CPU can run, best first, ending with a NULL name. */
const struct tow_copy_kernel *tow_copy_kernels(void);

void tow_copy_with(const struct tow_copy_kernel *kernel, const struct tow_move *moves, size_t count,
                   bool streaming);
