/* A round is one attempt of an update to bring our tensors to a version that its owners agree on.
 * Tensors come in batches (fetch.h), or straight from the snapshots by a plain transfer. That is
 * for routes so fast that hashing would slow them, and for tensors that need a cast. */
#pragma once

#include "tensors/run.h"
#include "versions/fetch.h"

/* What one of the agent's own sets keeps as a reader of versions. Apart from the relay's desk, only
 * the updater's thread uses it. */
struct tow_reading {
    struct tow_updater updater;
    uint64_t reader;
    uint64_t rounds;     /* so far */
    uint64_t *held;      /* by root: the version that its last pull has brought, or 0 */
    uint64_t whole_rate; /* bytes per second of the last whole copy, or 0 */
    struct tow_fetch_room room;
    struct tow_seniors seniors;
    struct tow_relay relay;
    pthread_mutex_t closing;
};

/* What lasts through the rounds of one post. */
struct tow_update {
    tow_transfer *transfer;
    struct tow_reading *reading;
    struct tow_owners owners;
    struct tow_vigil vigil;
    tow_update_info info;

    /* These are made anew once an owner has been lost. */
    bool is_planned;
    uint32_t lost_count;        /* of the owners when they were made */
    struct tow_owner **parties; /* the others, in the order that all readers give them */
    uint32_t party_count;
    struct tow_batches batches;
    tow_transfer *plain; /* for the tensors that are in no batch, or NULL */

    /* Of the last round. */
    size_t done; /* batches */
};

/* Shows the post's progress, as `done` of `all`, and fails if the post is to stop. */
tow_status tow_update_report(struct tow_update *update, uint64_t done, uint64_t all);

/* TOW_PENDING if an owner has moved on from the version or has been lost. */
tow_status tow_round_run(struct tow_update *update, uint64_t version);

/* Frees what the rounds have made. */
void tow_round_clear(struct tow_update *update);
