/* A dialect is all in which one object store's protocol differs from another's. A service is one
 * agent's state for one store. */
#pragma once

#include "engines/objects/layout.h"
#include "engines/objects/read.h"
#include "engines/objects/reply.h"
#include "engines/objects/settings.h"
#include "engines/objects/wallet.h"

struct tow_object_call;
struct tow_object_service;

/* What the server said of a part, and wants back at the end. */
struct tow_object_receipt {
    char etag[TOW_ETAG_SIZE], crc[TOW_OBJECT_CRC_TEXT];
};

/* How an object of several parts is written. */
struct tow_object_uploads {
    /* The query of the POST that opens an upload, and how its reply's root element starts. With
     * NULL the server keeps no upload: the id is the upload's mark, and there is nothing to drop.
     */
    const char *open_query, *open_root;

    /* The method of the call that completes an upload, and likewise its reply's root or NULL. */
    const char *complete_method, *complete_root;

    /* Writes the query for a part, counted from 1, or with 0 for the upload itself. */
    void (*query)(struct tow_writer *out, const char *id, unsigned part);

    /* Writes the body of the call that completes an upload. */
    void (*list)(struct tow_writer *out, const char *id, const struct tow_object_receipt *receipts,
                 unsigned count);
};

struct tow_object_dialect {
    const char *route;
    struct tow_object_store store;
    struct tow_object_headers headers;
    struct tow_object_limits limits;
    struct tow_object_uploads uploads;
    unsigned created; /* the status that shows that a PUT has worked; with 0, an ETag shows that */

    /* Under the service's lock, before its first use. Replaces the settings if `given` and the
     * environment are good, and sends nothing. */
    tow_status (*configure)(struct tow_object_service *service, const tow_setting *given);

    /* Under the service's lock, at its first use. Fills the wallet. It may be called again. */
    tow_status (*start)(struct tow_object_service *service);

    /* Once the settings are fixed. Refuses a key that no object can have. */
    tow_status (*check_key)(struct tow_object_service *service, const char *key);

    /* Writes an attempt's URL, and a "name:value" line for each header, signed with the call's
     * pass. It also sets the call's `origin`. It runs inside the gate. */
    tow_status (*address)(struct tow_object_service *service, struct tow_object_call *call,
                          struct tow_writer *url, struct tow_writer *headers);

    /* Fails an attempt whose reply reports an error, and sets the call's verdicts. `passing` and
     * `throttled` start as the HTTP status suggests. */
    tow_status (*refuse)(struct tow_object_service *service, struct tow_object_call *call);

    /* Frees the service, whose wallet and pool have ended. */
    void (*destroy)(struct tow_object_service *service);
};

/* Every server checks an MD5, which costs a core for each 0.7 GB/s. A CRC32C costs next to nothing,
 * but older servers ignore or refuse it. So a body carries both until a reply shows whether the
 * server checks the CRC32C. */
enum tow_object_crc_support {
    TOW_OBJECT_CRC_UNTRIED,
    TOW_OBJECT_CRC_CHECKED,
    TOW_OBJECT_CRC_LACKING,
};

/* The start of a backend's instance. */
struct tow_object_service {
    struct tow_object_pool pool;
    const struct tow_object_dialect *dialect;
    struct tow_wallet wallet; /* has the credential that calls are signed with */
    struct tow_wallet
        *source; /* optional: has the credential with which `wallet` fetches its own */

    const struct tow_object_settings *settings; /* which configure() fills */

    /* start() sets these. */
    bool tls, signs_payload;
    _Atomic enum tow_object_crc_support crc;

    pthread_mutex_t lock; /* guards the settings until they are fixed */
    atomic_bool configured;
    atomic_bool used; /* the pool has started, so the settings are fixed */
};

static inline struct tow_object_service *tow_object_service_of(struct tow_object_pool *pool)
{
    return TOW_CONTAINER(pool, struct tow_object_service, pool);
}
