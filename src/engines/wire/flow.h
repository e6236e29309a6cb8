/* A flow: the scattered bytes that are left to send or receive on a stream. GPU memory crosses by
 * way of a stage, whose copies the flow polls. Fragile memory crosses by way of the kernel. */
#ifndef TOW_ENGINES_WIRE_FLOW_H
#define TOW_ENGINES_WIRE_FLOW_H

#include "engines/staging/stage.h"
#include "engines/wire/stream.h"

enum {
    TOW_FLOW_ENTRIES = 1024
};

/* An entry with no address is blank: it is sent as zeros, or what comes for it is thrown away. */
struct tow_flow {
    size_t first, count;

    /* The entries from `staged` up to `staged_end` are in `stage`, or else are `fragile` memory. If
     * copying them fails they become blank, and `fault` is set for the owner to clear. */
    size_t staged, staged_end;
    struct tow_stage *stage;
    bool fragile;
    struct tow_fault fault;

    struct tow_stage *retiring; /* no entry is in it any more, but its copies are still running */
    char *buffer;               /* for fragile memory, from malloc */

    struct iovec at[TOW_FLOW_ENTRIES];
};

static inline bool tow_flow_done(const struct tow_flow *flow)
{
    return flow->first == flow->count && !flow->retiring;
}

/* Empties a flow; call it before freeing one too. If it is not done, this waits for the GPU. */
void tow_flow_reset(struct tow_flow *flow);

static inline void tow_flow_add(struct tow_flow *flow, const void *bytes, size_t size)
{
    if (size)
        flow->at[flow->count++] = (struct iovec){(void *)bytes, size};
}

/* Notes that the entries from `begin` up to the last so far are fragile. */
static inline void tow_flow_mark_fragile(struct tow_flow *flow, size_t begin)
{
    flow->fragile = true;
    flow->staged = begin;
    flow->staged_end = flow->count;
}

/* Replaces the entries from `begin` on, which are fragile, with a copy of their bytes. If that
 * fails it removes them. */
tow_status tow_flow_copy_fragile(struct tow_flow *flow, size_t begin);

/* Notes one piece of GPU memory. The pieces of a flow are at most one slice in all. */
void tow_flow_stage(struct tow_flow *flow, const struct tow_region *region, uint64_t address,
                    uint64_t length);

/* Adds entries for the `bytes` of those pieces. If they are to be sent, their copies start now. */
void tow_flow_add_staged(struct tow_flow *flow, uint64_t bytes, bool sending);

/* Makes the entries from `begin` up to `end` blank. Copies that have started may still be running.
 */
void tow_flow_blank(struct tow_flow *flow, size_t begin, size_t end);

/* Blocks until the flow has no copy running, as cancelling a request must. */
void tow_flow_await(struct tow_flow *flow);

/* Gives up the bytes that are left, without blocking. Repeat it until the flow is done. */
void tow_flow_discard(struct tow_flow *flow);

/* Whether the flow has to see GPU copies end before it can go on or be done. */
bool tow_flow_needs_gpu(const struct tow_flow *flow);

/* If the flow waits for the GPU, sets the task's timer for the next poll and returns true. */
bool tow_flow_park(const struct tow_flow *flow, struct tow_task *task);

/* Each makes at most one call on the stream, and returns the bytes moved or a negative errno. */
ssize_t tow_flow_send(struct tow_flow *flow, struct tow_stream *stream);
ssize_t tow_flow_receive(struct tow_flow *flow, struct tow_stream *stream, bool streaming);

#endif
