/* One call to the server: signed, sent, checked, and repeated while that may help. */
#ifndef TOW_BACKENDS_S3_CALL_H
#define TOW_BACKENDS_S3_CALL_H

#include "backends/s3/digest.h"
#include "backends/s3/sockets.h"
#include "backends/s3/text.h"

enum {
    TOW_S3_TAG_SIZE = 160
};

#define TOW_S3_UNKNOWN UINT64_MAX

/* Every server checks an MD5, which costs a core for each 0.7 GB/s. A CRC32C costs next to nothing,
 * but older servers ignore or refuse it. So a body carries both until a reply shows which it is. */
enum tow_s3_crc_support {
    TOW_S3_CRC_UNTRIED,
    TOW_S3_CRC_CHECKED,
    TOW_S3_CRC_LACKING,
};

/* What the connections of one agent share. */
struct tow_s3_service {
    struct tow_s3_config config;
    uint64_t timeout_ns;
    _Atomic uint64_t moved_at;
    _Atomic enum tow_s3_crc_support crc;
    _Atomic uint64_t closes_at; /* no call goes on after this */
};

/* Belongs to one thread. Others may only wake it. */
struct tow_s3_connection {
    struct tow_s3_service *service;
    int wake_fd;
    struct tow_s3_sockets sockets;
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
    char crc[TOW_S3_CRC_TEXT];        /* of the request's body, from a server that checked it */
    char stored_crc[TOW_S3_CRC_TEXT]; /* of the whole object */
    struct tow_s3_document document;
};

struct tow_s3_call {
    const char *method;
    const char *key;   /* NULL for the bucket */
    const char *query; /* escaped and sorted; may be NULL */
    const char *mark;  /* for a new object to carry; may be NULL */
    const char *root;  /* how the name of a good reply's XML element starts; may be NULL */

    /* Optional. Once it says no, the call ends with TOW_ERR_CANCELED. One that lingers first
     * waits for the reply to what it has sent in full. */
    bool (*wanted)(struct tow_s3_call *call);
    bool lingers;
    bool insists; /* retries even if the settings say not to */

    /* The body carries its CRC32C, or the upload that this opens announces that its parts will. The
     * call clears this if the server refuses it. */
    bool offers_crc;

    /* The body of a PUT or POST, as text or from a function. */
    uint64_t size;
    const char *text;
    tow_status (*gather)(struct tow_s3_call *call, uint64_t at, void *to, size_t size);

    /* A GET asks for `size` bytes at `offset`, and succeeds with fewer if the object ends there.
     * admit() sees each reply before its bytes go, in order, to scatter(). If they turn out
     * to be damaged, rewind() is called and they come again from the start. */
    uint64_t offset, received;
    tow_status (*admit)(struct tow_s3_call *call);
    tow_status (*scatter)(struct tow_s3_call *call, const void *from, size_t size);
    void (*rewind)(struct tow_s3_call *call);

    struct tow_s3_reply reply;
    bool passing;    /* the failure may be gone later */
    bool general;    /* the failure would meet a call for any key */
    bool unanswered; /* an attempt was sent and got no reply, so the server may have acted on it */
};

/* Whether a new object should come with a CRC32C. */
bool tow_s3_service_offers_crc(const struct tow_s3_service *service);

/* One that is not `needed`, but only adds speed, is refused sooner when descriptors run short. */
tow_status tow_s3_connection_init(struct tow_s3_connection *connection,
                                  struct tow_s3_service *service, bool needed);
void tow_s3_connection_destroy(struct tow_s3_connection *connection);

/* Makes a call or a nap look again at whether it is wanted. */
void tow_s3_connection_wake(struct tow_s3_connection *connection);
void tow_s3_connection_nap(struct tow_s3_connection *connection, uint64_t until);

/* Blocks. A failure names the key. */
tow_status tow_s3_call(struct tow_s3_connection *connection, struct tow_s3_call *call);

#endif
