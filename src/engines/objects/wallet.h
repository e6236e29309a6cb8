/* A wallet holds the credential of a store, and renews it before it expires.
 *
 * Each renewal has a thread of its own. So calls go on with the old credential meanwhile, and a
 * cancelled request does not take a renewal down with it. */
#pragma once

#include "engines/objects/petition.h"

#include <pthread.h>

#define TOW_WALLET_REST_NS (250 * TOW_MS) /* for which a failed fetch is not repeated */

enum {
    TOW_WALLET_AGE_MS = 250 /* a credential that is refused sooner is as good as its source has */
};

/* Each string is from malloc, or NULL. With none, requests are anonymous. */
struct tow_credential {
    char *id, *secret, *token;
    int64_t expires; /* in seconds since 1970; 0 for never */
};

/* A credential that a wallet has given out. It never changes. */
struct tow_pass {
    struct tow_ref ref;
    struct tow_credential credential;
};

struct tow_wallet;

/* Fills the zeroed `fresh`, which the wallet frees if this fails. One runs at a time. */
typedef tow_status tow_wallet_fetch(struct tow_wallet *wallet, struct tow_credential *fresh);

struct tow_wallet {
    tow_wallet_fetch *fetch; /* NULL if the credential is fixed */
    struct tow_petitioner petitioner;

    pthread_mutex_t lock;
    struct tow_pass *pass; /* may be NULL */
    /* In milliseconds since 1970, since a credential also ages while the machine is suspended. */
    int64_t fetched_at, renew_at, usable_until;
    struct tow_fault fault; /* of the last fetch */
    uint64_t rests_until;   /* no fetch starts before this */
    pthread_t thread;
    bool fetching, joinable;
};

/* Sets up a zeroed wallet that holds nothing. */
void tow_wallet_init(struct tow_wallet *wallet);

/* Before its first use: has the wallet use `fetch` or, if that is NULL, a copy of `fixed`. */
tow_status tow_wallet_fill(struct tow_wallet *wallet, tow_wallet_fetch *fetch,
                           const struct tow_credential *fixed);

/* Ends any fetch and frees the credential. Nobody may use the wallet any more. */
void tow_wallet_destroy(struct tow_wallet *wallet);

/* Gives a pass, for tow_pass_put(), and never blocks. TOW_PENDING means that a credential is being
 * fetched, so ask again soon. TOW_ERR_IO means that a later fetch may succeed. */
tow_status tow_wallet_take(struct tow_wallet *wallet, struct tow_pass **pass);

/* The server has refused the pass. The wallet drops it unless it was fetched in the last `age_ms`.
 * Returns whether tow_wallet_take() will give another. */
bool tow_wallet_drop(struct tow_wallet *wallet, const struct tow_pass *pass, int64_t age_ms);

/* Releases `*pass`, which may be NULL, and clears it. */
void tow_pass_put(struct tow_pass **pass);

/* Frees the strings and leaves `credential` zeroed. */
void tow_credential_free(struct tow_credential *credential);

/* Fills a zeroed credential with copies of the strings, each of which may be NULL or empty. Free it
 * even after a failure. */
tow_status tow_credential_make(struct tow_credential *credential, const char *id,
                               const char *secret, const char *token);

/* Whether `text` repeats the secret or the start of the token, as some servers' messages do. */
bool tow_credential_is_quoted(const struct tow_credential *credential, const char *text);
