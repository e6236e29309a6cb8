/* gRPC over libcurl's HTTP/2, for one thread. A request is one message, and its answer may be a
 * stream of them. Each exchange that is under way has a connection to itself: a large answer then
 * holds up no other, and older libcurls stall when streams share one. */
#pragma once

#include "base/error.h"
#include "exchange/grpc_answer.h"
#include "exchange/options.h"
#include "net/libcurl.h"

/* One request and its answer. It is used again for the next request. */
struct tow_grpc_exchange {
    bool running;
    struct tow_grpc_answer answer;

    /* Once it has stopped running: why there is no outcome, or TOW_OK if `answer.code` is that. */
    struct tow_fault fault;

    /* The rest is private to grpc.c. */
    CURL *easy;
    char url[TOW_ENDPOINT_TEXT + 64];
    struct curl_slist *headers;
    tow_bytes body;
    bool secure;
    bool may_reuse;      /* this attempt may go over the kept connection */
    bool has_new_socket; /* this attempt has opened a connection */
    bool has_received;   /* in the last poll */
    char error[CURL_ERROR_SIZE];
};

struct tow_grpc {
    struct tow_grpc_exchange call;   /* its connection is kept for the next call */
    struct tow_grpc_exchange stream; /* its connection ends with it */
    const struct tow_options *options;
    CURLM *multi;
};

struct tow_grpc_request {
    const char *endpoint;    /* scheme, host and port */
    const char *method;      /* "package.Service/Method" */
    const char *metadata[2]; /* each is "name: value" or NULL */
    const ProtobufCMessage *message;
    struct tow_grpc_reader reader;
};

/* Loads libcurl. TOW_ERR_UNSUPPORTED if it is missing or has no HTTP/2. */
tow_status tow_grpc_load(void);

/* Takes the certificates from `options`, which must outlive it. `grpc` starts zeroed. */
tow_status tow_grpc_open(struct tow_grpc *grpc, const struct tow_options *options);
void tow_grpc_close(struct tow_grpc *grpc);

/* Replaces what `exchange` was doing. It copies the request, and does not block. A call that gets
 * nothing back over the kept connection is sent again, so it must be safe to repeat. */
tow_status tow_grpc_start(struct tow_grpc *grpc, struct tow_grpc_exchange *exchange,
                          const struct tow_grpc_request *request);

/* Frees what the exchange holds. If it is still running, its connection is closed. */
void tow_grpc_stop(struct tow_grpc *grpc, struct tow_grpc_exchange *exchange);

/* Moves both exchanges on, which calls their readers. Returns at `deadline`, or earlier if anything
 * came or the eventfd `wake_fd` was written. */
void tow_grpc_poll(struct tow_grpc *grpc, int wake_fd, uint64_t deadline);
