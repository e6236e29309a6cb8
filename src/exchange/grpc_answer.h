/* Reads what a gRPC server answers to one request: headers, messages, and a status at the end. It
 * is given bytes and knows no connection. An answer that breaks the protocol gives TOW_ERR_IO. */
#pragma once

#include "base/codec.h"

#include <protobuf-c/protobuf-c.h>

#define TOW_GRPC_MESSAGE_MAX (64 * TOW_MIB)

enum {
    TOW_GRPC_PREFIX = 5 /* before each message: a flag for compression, and a big-endian u32 size */
};

/* The statuses that Towline tells apart. */
enum tow_grpc_code {
    TOW_GRPC_OK = 0,
    TOW_GRPC_UNKNOWN = 2,
    TOW_GRPC_INVALID_ARGUMENT = 3,
    TOW_GRPC_NOT_FOUND = 5,
    TOW_GRPC_PERMISSION_DENIED = 7,
    TOW_GRPC_OUT_OF_RANGE = 11,
    TOW_GRPC_UNIMPLEMENTED = 12,
    TOW_GRPC_UNAUTHENTICATED = 16
};

/* Where the messages of an answer go. */
struct tow_grpc_reader {
    const ProtobufCMessageDescriptor *type;

    /* Takes over one message, for tow_grpc_free(). A failure ends the answer. */
    tow_status (*take)(void *arg, void *message);
    void *arg;
};

/* The owner sets `reader`, zeroes the rest, and in the end frees `unread.data`. */
struct tow_grpc_answer {
    struct tow_grpc_reader reader;
    struct tow_writer unread; /* the start of a message */
    unsigned http_status;     /* 0 until the headers come */
    bool has_grpc_type, has_message, has_code;
    unsigned code;    /* the server's status, if `has_code` */
    char reason[256]; /* its words for that status, in printable ASCII */
};

/* Takes the status line, a header or a trailer. */
void tow_grpc_answer_header(struct tow_grpc_answer *answer, const char *line, size_t size);

/* Takes any piece of the body, and passes on the messages that it completes. */
tow_status tow_grpc_answer_body(struct tow_grpc_answer *answer, const void *bytes, size_t size);

/* Call when no more will come. TOW_OK means that `code` is the outcome of the request. */
tow_status tow_grpc_answer_end(const struct tow_grpc_answer *answer);

/* Frees a message that a reader was given. NULL is allowed. */
void tow_grpc_free(void *message);
