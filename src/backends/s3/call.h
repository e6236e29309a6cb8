/* One call to the server: signed, sent, checked, and repeated while that may help. */
#ifndef TOW_BACKENDS_S3_CALL_H
#define TOW_BACKENDS_S3_CALL_H

#include "backends/s3/sign.h"
#include "backends/s3/text.h"
#include "base/libcurl.h"

enum {
    TOW_S3_KEY_MAX = 1024,
    TOW_S3_TAG_SIZE = 160
};

#define TOW_S3_UNKNOWN UINT64_MAX

/* What the connections of one agent share. */
struct tow_s3_service {
    struct tow_s3_config config;
    uint64_t timeout_ns;
    _Atomic uint64_t moved_at;
    _Atomic uint64_t closes_at; /* no call goes on after this */
};

/* Belongs to one thread. Others may only wake it. */
struct tow_s3_connection {
    struct tow_s3_service *service;
    int wake_fd;
    CURLM *multi;
    CURL *easy;
    char error[CURL_ERROR_SIZE];
};

struct tow_s3_reply {
    unsigned status;
    uint64_t length;             /* may be unknown */
    uint64_t first, last, total; /* from Content-Range; each may be unknown */
    int64_t modified;
    char etag[TOW_S3_TAG_SIZE], mark[40], region[64];
    struct tow_s3_document document;
};

struct tow_s3_call {
    const char *method;
    const char *key;   /* NULL for the bucket */
    const char *query; /* escaped and sorted; may be NULL */
    const char *mark;  /* for a new object to carry; may be NULL */
    const char *root;  /* the XML element that a good reply is; may be NULL */

    /* Optional. Once it says no, the call ends with TOW_ERR_CANCELED. One that lingers first
     * waits for the reply to what it has sent in full. */
    bool (*wanted)(struct tow_s3_call *call);
    bool lingers;
    bool insists; /* retries even if the settings say not to */

    /* The body of a PUT or POST, as text or from a function. */
    uint64_t size;
    const char *text;
    tow_status (*gather)(struct tow_s3_call *call, uint64_t at, void *to, size_t size);

    /* A GET asks for `size` bytes at `offset`, and succeeds with fewer if the object ends there.
     * admit() sees each reply before its bytes go, in order and once each, to scatter(). */
    uint64_t offset, received;
    tow_status (*admit)(struct tow_s3_call *call);
    tow_status (*scatter)(struct tow_s3_call *call, const void *from, size_t size);

    struct tow_s3_reply reply;
    bool passing; /* the failure may be gone later */
    bool general; /* the failure would meet a call for any key */
};

tow_status tow_s3_connection_init(struct tow_s3_connection *connection,
                                  struct tow_s3_service *service);
void tow_s3_connection_destroy(struct tow_s3_connection *connection);

/* Makes a call or a nap look again at whether it is wanted. */
void tow_s3_connection_wake(struct tow_s3_connection *connection);
void tow_s3_connection_nap(struct tow_s3_connection *connection, uint64_t until);

/* Blocks. A failure names the key. */
tow_status tow_s3_call(struct tow_s3_connection *connection, struct tow_s3_call *call);

#endif
