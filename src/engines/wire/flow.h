/* A flow is a list of scattered bytes that are left to send or receive on a stream.
 *
 * GPU memory crosses by way of a stage (engines/staging/stage.h), whose copies the flow polls.
 * Fragile memory, which may raise SIGBUS when touched (spi/device.h), is only touched by the
 * kernel. */
#pragma once

#include "engines/staging/stage.h"
#include "engines/wire/stream.h"

enum {
    TOW_FLOW_ENTRIES = 1024
};

/* An entry with no address is blank: it is sent as zeros, or what comes for it is thrown away. */
struct tow_flow {
    /* The entries of `at` from `first` up to `count` have yet to move. */
    size_t first, count;

    /* The entries from `staged` up to `staged_end` point into `stage`, or else at `fragile` memory.
     * If copying them fails they become blank, and `fault` is set until the flow's owner clears
     * it. */
    size_t staged, staged_end;
    struct tow_stage *stage;
    bool fragile;
    struct tow_fault fault;

    /* If `length` is not 0, the entry with this number stands for evenly spaced rows. Its size is
     * that of all that is left of them, and it points at the next byte. */
    struct tow_flow_rows {
        size_t entry, length, stride;
    } rows;

    struct tow_stage *retiring; /* a stage that no entry needs, but whose copies may still run */
    char *buffer;               /* for fragile memory, from malloc */

    struct iovec at[TOW_FLOW_ENTRIES];
};

/* Whether every byte has moved and every GPU copy has ended. */
static inline bool tow_flow_done(const struct tow_flow *flow)
{
    return flow->first == flow->count && !flow->retiring;
}

/* Empties a flow, and must also precede freeing one. It blocks while GPU copies are running. */
void tow_flow_reset(struct tow_flow *flow);

/* Appends an entry, unless `size` is 0. There must be room. */
static inline void tow_flow_add(struct tow_flow *flow, const void *bytes, size_t size)
{
    if (size)
        flow->at[flow->count++] = (struct iovec){(void *)bytes, size};
}

/* Appends one entry for rows that are not fragile, for a stream that takes rows. A flow has at most
 * one such. */
static inline void tow_flow_add_rows(struct tow_flow *flow, const void *first, size_t length,
                                     tow_repeat rows)
{
    flow->rows = (struct tow_flow_rows){flow->count, length, rows.stride};
    tow_flow_add(flow, first, length * rows.count);
}

/* Notes that the entries from `begin` up to the last one so far are fragile memory. */
static inline void tow_flow_mark_fragile(struct tow_flow *flow, size_t begin)
{
    flow->fragile = true;
    flow->staged = begin;
    flow->staged_end = flow->count;
}

/* Replaces the entries from `begin` on, which are fragile, with a copy of their bytes. If the copy
 * fails, those entries are removed. */
tow_status tow_flow_copy_fragile(struct tow_flow *flow, size_t begin);

/* Gives one piece of GPU memory a place in the stage. A flow's pieces total at most one slice. */
void tow_flow_stage(struct tow_flow *flow, const struct tow_region *region, uint64_t address,
                    uint64_t length);

/* Appends entries for the pieces given to tow_flow_stage(), which total `bytes`. With `sending`, it
 * also starts to copy them from the GPU. */
void tow_flow_add_staged(struct tow_flow *flow, uint64_t bytes, bool sending);

/* Makes the entries from `begin` up to `end` blank. GPU copies that have started go on. */
void tow_flow_blank(struct tow_flow *flow, size_t begin, size_t end);

/* Blocks until the flow's GPU copies have ended, as cancelling a request must. */
void tow_flow_await(struct tow_flow *flow);

/* Gives up the bytes that are left, without blocking. Repeat it until the flow is done. */
void tow_flow_discard(struct tow_flow *flow);

/* Whether the flow has to see GPU copies end before it can go on or be done. */
bool tow_flow_needs_gpu(const struct tow_flow *flow);

/* If tow_flow_needs_gpu() holds, sets the task's timer for the next poll and returns true. */
bool tow_flow_park(const struct tow_flow *flow, struct tow_task *task);

/* Sends with at most one call on the stream. Returns the bytes moved, or a negative errno. */
ssize_t tow_flow_send(struct tow_flow *flow, struct tow_stream *stream);

/* As tow_flow_send(), to receive. With `streaming`, the stores may bypass the cache. */
ssize_t tow_flow_receive(struct tow_flow *flow, struct tow_stream *stream, bool streaming);
