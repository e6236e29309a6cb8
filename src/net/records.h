/* A byte stream over a socket, cut into records. Each record is checked whole before any of its
 * bytes is handed on. A wrapping, such as TLS, defines the form of a record. Nothing blocks, and
 * one thread at a time uses a stream. */
#pragma once

#include "base/codec.h"
#include "net/net.h"

#include <sys/types.h>
#include <sys/uio.h>

enum {
    TOW_RECORD_BYTES = 16384, /* of payload, at most */
    TOW_RECORD_EXTRA = 512,   /* what a wrapping may add to the payload */
    TOW_RECORDS_BURST = 32 * TOW_RECORD_BYTES
};

/* A spool holds wrapped bytes, from `begin` up to `end`. It has a buffer only while the stream is
 * busy. */
struct tow_spool {
    uint8_t *data;
    size_t begin, end;
};

struct tow_records {
    const struct tow_wrapping *wrapping;
    int fd; /* the owner closes it */
    bool established;
    bool starved;  /* nothing can be unwrapped until the socket gives more */
    bool withheld; /* a byte in `out` has not been reported as sent */
    int error;     /* a negative errno, once the stream is beyond use */
    struct tow_spool in, out;
    struct tow_socket_use use;
    struct tow_reader payload; /* the rest of the last record */
};

/* A position in a caller's scattered bytes. */
struct tow_cursor {
    const struct iovec *iov;
    size_t count, offset, moved;
};

/* shake_hands(), wrap() and unwrap() return 1 when done, 0 if they need more bytes in `in`, or a
 * negative errno. */
struct tow_wrapping {
    /* Optional. Advances a handshake that must finish before the first record. */
    int (*shake_hands)(struct tow_records *records);

    /* Appends one record to `out`, which has room for it. */
    int (*wrap)(struct tow_records *records, struct tow_cursor *from);

    /* Takes one record from `in` and sets `payload`. It may use TOW_RECORD_BYTES at `scratch`. If
     * it fails, what it has appended to `out` tells the other end. */
    int (*unwrap)(struct tow_records *records, uint8_t *scratch);

    /* Optional. Takes the place of the copy from `payload` to the caller, so that the wrapping can
     * work on the next record meanwhile. Its streaming stores need no fence. */
    void (*hand_on)(struct tow_records *records, struct tow_cursor *to, bool streaming);

    /* Frees the wrapping's state, which includes `records`. */
    void (*destroy)(struct tow_records *records);
};

/* As tow_socket_send(), with -EBADMSG if either end has met a bad record.
 *
 * While wrapped bytes wait for the socket, the result is one less than the bytes taken. A later
 * call reports that last byte once the socket has everything. So a caller with nothing left to send
 * has nothing to flush. The later call may give other memory, since the byte is not read again. */
ssize_t tow_records_send(struct tow_records *records, const struct iovec *iov, size_t count);

/* As tow_socket_receive(), with -EBADMSG if either end has met a bad record. With `streaming`, the
 * stores may bypass the cache. */
ssize_t tow_records_receive(struct tow_records *records, const struct iovec *iov, size_t count,
                            bool streaming);

/* Returns whether a caller that wants to receive or to send may sleep. If so, it frees the idle
 * buffers and sets `*events` to the epoll events to wait for. */
bool tow_records_rest(struct tow_records *records, bool receiving, bool sending, uint32_t *events);

/* Frees a stream, unless it is NULL. The socket stays open. */
void tow_records_destroy(struct tow_records *records);

/* Sets up the stream inside a wrapping's state. This and the functions below are for wrappings. */
void tow_records_init(struct tow_records *records, const struct tow_wrapping *wrapping, int fd);

/* Appends bytes to `out`. Returns false if there is no room or no memory. */
bool tow_records_put(struct tow_records *records, const void *bytes, size_t size);

/* The bytes that come next, as far as they lie together in one page of 4 KiB. Empty at the end. */
struct iovec tow_cursor_peek(struct tow_cursor *cursor);

/* Moves past `size` of the bytes that tow_cursor_peek() gave. */
static inline void tow_cursor_skip(struct tow_cursor *cursor, size_t size)
{
    cursor->offset += size;
    cursor->moved += size;
}

/* Copies up to TOW_RECORD_BYTES to `to`, moves past them, and returns how many. */
size_t tow_cursor_gather(struct tow_cursor *from, uint8_t *to);
