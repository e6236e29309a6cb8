/* One call to the server: signed, sent, checked, and repeated while that may help. */
#pragma once

#include "backends/s3/digest.h"
#include "backends/s3/text.h"
#include "engines/objects/read.h"

#define TOW_S3_UNKNOWN UINT64_MAX

/* Every server checks an MD5, which costs a core for each 0.7 GB/s. A CRC32C costs next to nothing,
 * but older servers ignore or refuse it. So a body carries both until a reply shows whether the
 * server checks the CRC32C. */
enum tow_s3_crc_support {
    TOW_S3_CRC_UNTRIED,
    TOW_S3_CRC_CHECKED,
    TOW_S3_CRC_LACKING,
};

/* What the calls of one agent share. */
struct tow_s3_service {
    struct tow_object_pool pool;
    struct tow_s3_config config;
    _Atomic enum tow_s3_crc_support crc;
    atomic_bool bucket_seen; /* a query has found that the bucket is not missing */
};

struct tow_s3_reply {
    unsigned status;
    uint64_t length;             /* may be TOW_S3_UNKNOWN */
    uint64_t first, last, total; /* from Content-Range; each may be TOW_S3_UNKNOWN */
    int64_t modified;
    char etag[TOW_ETAG_SIZE], mark[40], region[64];
    char crc[TOW_S3_CRC_TEXT];        /* of the request's body, from a server that checked it */
    char stored_crc[TOW_S3_CRC_TEXT]; /* of the whole object */
    struct tow_s3_document document;
};

struct tow_s3_call {
    const char *method;
    const char *key;   /* NULL for the bucket */
    const char *query; /* escaped and sorted; may be NULL */
    const char *mark;  /* the TOW_S3_MARK_HEADER of a new object; may be NULL */
    const char *root;  /* how the name of a good reply's XML element starts; may be NULL */

    /* The call ends with TOW_ERR_CANCELED once its thread's chore halts or `*given_up` is set. */
    const atomic_bool *given_up; /* may be NULL */
    bool lingers; /* if its request has been sent in full, it waits for the reply before it ends */
    bool insists; /* it is never cancelled, and retries even if the settings say not to */

    /* The body carries its CRC32C, or the upload that this opens announces that its parts will. The
     * call clears this if the server refuses it. */
    bool offers_crc;

    /* A POST sends `text`, a PUT sends `body`, and a GET fills `range`. Each has `size` bytes. */
    uint64_t size;
    const char *text;
    struct tow_object_body *body;
    struct tow_object_range *range;

    struct tow_s3_reply reply;
    bool passing;    /* the failure may be gone later */
    bool general;    /* the failure would meet a call for any key */
    bool unanswered; /* an attempt was sent and got no reply, so the server may have acted on it */
};

static inline struct tow_s3_service *tow_s3_service_of(struct tow_object_pool *pool)
{
    return TOW_CONTAINER(pool, struct tow_s3_service, pool);
}

/* Whether a new object should come with a CRC32C. */
bool tow_s3_service_offers_crc(const struct tow_s3_service *service);

/* Makes the call on the thread's connection, and blocks until it ends. A failure names the key. */
tow_status tow_s3_call(struct tow_object_thread *thread, struct tow_s3_call *call);
