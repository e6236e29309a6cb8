/* A byte stream in both directions that never blocks: a socket, or a pair of shared rings. */
#ifndef TOW_ENGINES_WIRE_STREAM_H
#define TOW_ENGINES_WIRE_STREAM_H

#include "base/loop.h"

#include "engines/wire/handshake.h"
#include "net/net.h"

#include <sys/types.h>
#include <sys/uio.h>

struct tow_stream {
    const struct tow_stream_kind *kind;
    int fd;
    bool fragile; /* the current call's memory is fragile; see struct tow_facts */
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

#endif
