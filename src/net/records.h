/* A byte stream over a socket, cut into records that are checked whole before any byte of one is
 * handed on. A wrapping, such as TLS, says what a record is. Nothing blocks, and one thread at a
 * time uses a stream. */
#ifndef TOW_NET_RECORDS_H
#define TOW_NET_RECORDS_H

#include "base/codec.h"
#include "base/util.h"
#include "net/net.h"

#include <sys/types.h>
#include <sys/uio.h>

enum {
    TOW_RECORD_BYTES = 16384, /* of payload, at most */
    TOW_RECORD_EXTRA = 512,   /* what wrapping one may add */
    TOW_RECORDS_BURST = 32 * TOW_RECORD_BYTES
};

/* The bytes from `begin` up to `end`, in a buffer that a stream has only while it is busy. */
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

/* The first three return 1 when done, 0 if they need more in `in`, or a negative errno. */
struct tow_wrapping {
    /* Optional. */
    int (*shake_hands)(struct tow_records *records);

    /* Appends one record to `out`, which has room for it. */
    int (*wrap)(struct tow_records *records, struct tow_cursor *from);

    /* Takes one record from `in` and sets `payload`. It may use TOW_RECORD_BYTES at `scratch`. If
     * it fails, what it has appended to `out` tells the other end. */
    int (*unwrap)(struct tow_records *records, uint8_t *scratch);

    /* Optional. Takes the place of the copy from `payload` to the caller, so that the wrapping can
     * work on the next record meanwhile. Its streaming stores need no fence. */
    void (*hand_on)(struct tow_records *records, struct tow_cursor *to, bool streaming);

    void (*destroy)(struct tow_records *records);
};

/* As tow_socket_send() and tow_socket_receive(), with -EBADMSG if either end has met a bad record.
 *
 * The last byte that a send has taken counts as sent only when the socket has all before it. So a
 * caller that has nothing left to send has nothing to flush, and one that has must call again. That
 * call may give other memory: the byte is counted, but not read again. */
ssize_t tow_records_send(struct tow_records *records, const struct iovec *iov, size_t count);
ssize_t tow_records_receive(struct tow_records *records, const struct iovec *iov, size_t count,
                            bool streaming);

/* Whether a caller that wants to receive or to send may sleep. If so, it gives up idle buffers and
 * sets the epoll events to wait for. */
bool tow_records_rest(struct tow_records *records, bool receiving, bool sending, uint32_t *events);

/* Takes NULL too. */
void tow_records_destroy(struct tow_records *records);

/* For wrappings. */
void tow_records_init(struct tow_records *records, const struct tow_wrapping *wrapping, int fd);
bool tow_records_put(struct tow_records *records, const void *bytes, size_t size);

/* The bytes that come next, as far as they lie together in one page of 4 KiB; none at the end. */
struct iovec tow_cursor_peek(struct tow_cursor *cursor);

static inline void tow_cursor_skip(struct tow_cursor *cursor, size_t size)
{
    cursor->offset += size;
    cursor->moved += size;
}

/* Copies the payload of one record, and returns its size. */
size_t tow_cursor_gather(struct tow_cursor *from, uint8_t *to);

#endif
