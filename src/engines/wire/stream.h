/* A byte stream in both directions that never blocks: a socket, or a pair of shared rings. */
#pragma once

#include "base/loop.h"

#include "engines/wire/handshake.h"
#include "net/net.h"

#include <sys/types.h>
#include <sys/uio.h>

struct tow_stream {
    const struct tow_stream_kind *kind;
    int fd;
    bool fragile; /* the current call's memory is fragile; see struct tow_facts */
    /* If its count is above 1, the current call has one iovec, which stands for that many rows. */
    tow_repeat rows;
    const struct tow_socket_use *use; /* what `fd` has carried; NULL for a ring */
};

/* One thread at a time uses a stream. */
struct tow_stream_kind {
    uint64_t burst; /* about how many bytes one call should move */

    /* Whether send() and receive() accept fragile memory. If it has no pages they then return
     * -EFAULT, and the stream stays usable. Other kinds get such memory through a buffer. */
    bool takes_fragile;

    /* Whether send() and receive() heed the stream's `rows`. Those are not fragile, and each has at
     * most TOW_ROW_BYTES. */
    bool takes_rows;

    /* Whether, after a short send() to an end that is awake, receive() waits for a few
     * microseconds, which is as long as the answer takes. */
    bool awaits_answers;

    /* Makes a stream from a socket that has passed the handshake. On success it owns `fd`. */
    tow_status (*open)(const struct tow_stream_kind *kind, int fd, const struct tow_hello *hello,
                       bool initiator, struct tow_stream **stream);

    /* Closes the socket and frees the stream. The destructor of the task's owner passes NULL. */
    void (*close)(struct tow_stream *stream, struct tow_task *task);

    /* Returns the bytes sent, 0 if there is no room now, or a negative errno. */
    ssize_t (*send)(struct tow_stream *stream, const struct iovec *iov, size_t count);

    /* As send(), to receive. With `streaming`, the stores may bypass the cache. */
    ssize_t (*receive)(struct tow_stream *stream, const struct iovec *iov, size_t count,
                       bool streaming);

    /* Arranges to wake the task when the stream is ready or broken, and returns TOW_PENDING.
     * Returns TOW_OK if the stream is ready already. */
    tow_status (*park)(struct tow_stream *stream, struct tow_task *task, bool receiving,
                       bool sending);
};

/* The stream that sends its bytes on a socket as they are. */
extern const struct tow_stream_kind tow_socket_stream;
