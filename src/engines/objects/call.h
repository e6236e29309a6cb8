/* One call to the server: signed, sent, checked, and repeated while that may help. */
#pragma once

#include "engines/objects/dialect.h"
#include "engines/objects/text.h"

struct tow_object_call {
    const char *method;
    const char *key;   /* NULL for the bucket */
    const char *query; /* escaped and sorted; may be NULL */
    const char *mark;  /* for the header `mark` of a new object; may be NULL */
    const char *root;  /* how the name of a good reply's XML element starts; may be NULL */
    bool peeks;        /* a GET that asks for one byte, and drops it */

    /* The call ends with TOW_ERR_CANCELED once its thread's chore halts or `*given_up` is set. */
    const atomic_bool *given_up; /* may be NULL */
    bool lingers; /* if its request has been sent in full, it waits for the reply before it ends */
    bool insists; /* it is never cancelled, and retries even if the settings say not to */

    /* The body carries its CRC32C, or the upload that this opens announces that its parts will. The
     * call clears this if the server refuses it. */
    bool offers_crc;

    /* A call sends `text` or `body`, or fills `range`. Each has `size` bytes. */
    uint64_t size;
    const char *text;
    struct tow_object_body *body;
    struct tow_object_range *range;

    /* Of the current attempt, for the dialect. */
    struct tow_pass *pass;
    struct tow_object_digests digests;
    char wanted[64];  /* the value of a Range header, or empty */
    char origin[560]; /* the scheme, host and port, for messages */
    char region[64];  /* that it is signed for, in a store that has regions */
    struct tow_object_reply reply;

    /* Verdicts on the last attempt's failure. */
    bool passing;   /* it may be gone later */
    bool throttled; /* the server asks for patience */
    bool mended;    /* its cause has been dealt with, so another attempt may follow at once */
    bool general;   /* it would meet a call for any key */
    bool swept;     /* another writer of the object has made the server discard this one's parts */

    bool anonymous;  /* the last attempt had no credential */
    bool unanswered; /* an attempt was sent and got no reply, so the server may have acted on it */
};

static inline bool tow_object_call_is(const struct tow_object_call *call, const char *method)
{
    return strcmp(call->method, method) == 0;
}

/* Whether a new object should come with a CRC32C. */
bool tow_object_service_offers_crc(const struct tow_object_service *service);

/* Makes the call on the thread's connection, and blocks until it ends. A failure names the key. */
tow_status tow_object_call(struct tow_object_thread *thread, struct tow_object_call *call);

/* For a dialect's refuse(): fails with the reply's status, code and message, and then `hint`. It
 * leaves out a message that quotes a secret. */
tow_status tow_object_call_fail(const struct tow_object_call *call, tow_status status,
                                const char *hint);

/* The get() of every store. */
tow_status tow_object_get(struct tow_object_thread *thread, struct tow_object_range *range);

/* Makes a HEAD for `call->key`, and fills in `stat` if the object exists. */
tow_status tow_object_head(struct tow_object_thread *thread, struct tow_object_call *call,
                           tow_stat *stat);
