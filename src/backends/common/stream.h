/* A byte stream in both directions that never blocks, and the scattered bytes that cross it. */
#ifndef TOW_BACKENDS_COMMON_STREAM_H
#define TOW_BACKENDS_COMMON_STREAM_H

#include "backends/common/handshake.h"
#include "backends/common/stage.h"
#include "base/loop.h"
#include "base/net.h"

#include <stdlib.h>
#include <sys/types.h>
#include <sys/uio.h>

/* From this size on, a request's destination is written past the cache. */
#define TOW_STREAMING_BYTES (2 * TOW_MIB)

struct tow_stream {
    const struct tow_stream_kind *kind;
    int fd;
    bool fragile; /* the memory of the call being made is; see struct tow_facts */
    const struct tow_socket_use *use; /* of `fd` if the bytes cross a network, and else NULL */
};

/* One thread at a time uses a stream. */
struct tow_stream_kind {
    uint64_t burst; /* about how many bytes one call should move */
    /* It can be given fragile memory, and returns -EFAULT and stays usable if that has no pages.
     * Other kinds get such memory through a buffer. */
    bool takes_fragile;

    /* Takes over a socket that has passed the handshake, unless it fails. */
    tow_status (*open)(const struct tow_stream_kind *kind, int fd, const struct tow_hello *hello,
                       bool initiator, struct tow_stream **stream);

    /* `task` is NULL in its owner's destructor. */
    void (*close)(struct tow_stream *stream, struct tow_task *task);

    /* These return the bytes moved, 0 if none can be now, or a negative errno. */
    ssize_t (*send)(struct tow_stream *stream, const struct iovec *iov, size_t count);
    ssize_t (*receive)(struct tow_stream *stream, const struct iovec *iov, size_t count,
                       bool streaming);

    /* Arranges to wake the task when the stream is ready or broken. TOW_PENDING if it has, and
     * TOW_OK if the stream is ready already. */
    tow_status (*park)(struct tow_stream *stream, struct tow_task *task, bool receiving,
                       bool sending);
};

enum {
    TOW_FLOW_ENTRIES = 1024
};

/* What is left to send or receive. An entry with no address is sent as zeros, or thrown away. */
struct tow_flow {
    size_t first, count;

    /* For GPU memory: the entries from `staged` up to `staged_end` are in the stage. If a copy
     * fails they become blank, and `fault` is set for the owner to clear. */
    struct tow_stage *stage;
    size_t staged, staged_end;
    struct tow_fault fault;

    /* Those entries are fragile host memory instead, and fail in the same way. */
    bool fragile;
    char *buffer; /* from malloc */

    struct iovec at[TOW_FLOW_ENTRIES];
};

static inline bool tow_flow_done(const struct tow_flow *flow)
{
    return flow->first == flow->count;
}

/* Also before a flow is freed. */
static inline void tow_flow_reset(struct tow_flow *flow)
{
    if (flow->stage)
        tow_stage_give(&flow->stage);
    if (flow->buffer)
        free(flow->buffer);
    flow->buffer = NULL;
    flow->fragile = false;
    flow->first = flow->count = 0;
}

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

/* Adds GPU memory: first each piece, up to a slice in all, and then the `bytes` that they have. To
 * be sent, its copy starts there; received, it is stored as it comes. */
void tow_flow_stage(struct tow_flow *flow, const struct tow_region *region, uint64_t address,
                    uint64_t length);
void tow_flow_add_staged(struct tow_flow *flow, uint64_t bytes, bool sending);

/* Waits until the entries hold the bytes that are to be sent. */
void tow_flow_await(struct tow_flow *flow);

/* Lets go of the memory of the entries from `begin` up to `end`. */
void tow_flow_blank(struct tow_flow *flow, size_t begin, size_t end);

/* One call on the stream, with its result. */
ssize_t tow_flow_send(struct tow_flow *flow, struct tow_stream *stream);
ssize_t tow_flow_receive(struct tow_flow *flow, struct tow_stream *stream, bool streaming);

#endif
