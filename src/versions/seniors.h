/* The readers of one version and view form a chain, in the order in which they have joined. Each
 * follows its nearest senior that works, or else the owners, so that every link carries one copy.
 * Nobody follows a junior, so no wait goes round in a circle. The updater's thread alone uses this.
 */
#pragma once

#include "versions/inquiry.h"

struct tow_senior {
    tow_bytes card;
    tow_scope *desk, *tensors;  /* NULL until it is needed */
    struct tow_inquiry inquiry; /* reads its exhibit, and then asks how far it has come */
    bool is_out;                /* it has failed, or has turned to something else */
    bool has_turned;            /* it is out, but its connection is still good */
    uint64_t done;              /* it has the batches before this one */
    uint64_t round;             /* in which it is our senior. In its next it may be our junior */
    uint64_t asked_at;
};

/* Starts zeroed, apart from `agent`. It lasts from one pull to the next, as do the connections. */
struct tow_seniors {
    tow_agent *agent;
    struct tow_senior at[TOW_SENIORS_MAX]; /* the nearest first */
    size_t count;
    struct tow_desk_state wanted; /* its `done` is the number of batches */

    /* A source is the index of a senior, or `count` for the owners. */
    size_t followed;
    uint64_t reviewed_at, done_at_review;
    unsigned idle_reviews; /* in a row, before which no batch has come */
    uint64_t batch_ns;     /* that a batch has taken from the followed one, up to the last review */
};

/* Takes the reply to TOW_ASK_JOIN. */
void tow_seniors_meet(struct tow_seniors *seniors, struct tow_reader cards,
                      struct tow_desk_state wanted);

/* Keeps track of how far they have come, and never blocks. `next` is the first batch that we have
 * not asked anybody for. */
void tow_seniors_tend(struct tow_seniors *seniors, uint64_t next, struct tow_vigil *vigil);

/* The batches before this one can be had from a source. */
static inline uint64_t tow_seniors_done(const struct tow_seniors *seniors, size_t source)
{
    return source < seniors->count ? seniors->at[source].done : seniors->wanted.done;
}

/* Does without a senior, because of the last error. */
void tow_seniors_drop(struct tow_seniors *seniors, size_t source);

/* One slow reader must not hold up all behind it. So now and then, this gives the source beyond the
 * followed one, if that is well ahead. The caller then times one batch from there. Otherwise it
 * gives SIZE_MAX. `done` is how many batches we have. */
size_t tow_seniors_review(struct tow_seniors *seniors, uint64_t done);

/* Follows a source that has been timed, if it is much faster. */
void tow_seniors_judge(struct tow_seniors *seniors, size_t source, uint64_t batch_ns);

/* Ends the inquiries, and keeps the connections. */
void tow_seniors_rest(struct tow_seniors *seniors);

void tow_seniors_destroy(struct tow_seniors *seniors);
