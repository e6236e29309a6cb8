/* Running a transfer. A post goes through stretches: the gate, the legs with data, and the notes. A
 * party's legs wait for the answer to its question. Whenever nothing is under way, one thread takes
 * a turn (turn.h), which starts the next stretch or ends the post. Callers that post or wait do
 * this work, and the set's crew does what they leave.
 *
 * Unless it says otherwise, each function here is called under the lock of our set. */
#pragma once

#include "tensors/steps.h"
#include "towline/versions.h"

/* A pull from published sets has an update (versions/update.h) in place of its legs with data. The
 * updater of our set has the one thread that runs those. `versions` of the set points to it. */
struct tow_updater {
    struct tow_ref ref;
    struct tow_crew crew;
};

/* What a transfer knows of one party. */
struct tow_party {
    uint64_t bytes;  /* in the plan */
    bool is_shunned; /* it has been lost before, so the plan does without it if it can */
    bool has_gone;   /* it gets no note, for which a post would wait, until it delivers again */
    struct tow_leg *question, *note;

    /* Of the last post. */
    bool is_asked;
    bool is_answering;                /* its question is under way */
    struct tow_chain behind_question; /* its legs with data, until then */
    struct tow_fault loss;            /* why it has failed, if it has */
    uint64_t moved_bytes;
    const char *route;
};

struct tow_transfer {
    struct tow_outfit outfit;
    struct tow_party *parties;
    struct tow_legs legs; /* the plan's, and after them those that stand in for failed ones */
    size_t planned;       /* how many are the plan's */
    uint64_t bytes;
    bool has_replicas;
    bool shuns_anew;          /* the plan still uses a party that is shunned */
    struct tow_legs controls; /* the gate, the questions and the notes */
    struct tow_leg *gate;
    tow_deltas deltas; /* as in tow_transfer_options, like the next */
    bool no_relay;

    /* The rest is of the last post. */
    tow_status status;
    struct tow_fault fault; /* once it has one, the post is going to fail */
    bool is_untold;         /* no caller has been given the failure */
    struct tow_chain node;  /* among the set's running transfers */
    void *stream;           /* that the gate waits for */
    uint32_t *awaited;      /* by root: how many legs it still waits for */
    uint64_t left_bytes;    /* in the legs that have not succeeded */
    bool has_begun, has_noted;
    size_t started; /* the legs before this one have been started */
    tow_update_info update;
    bool has_met_versions; /* a party has turned out to be published, and no update has begun */
    bool update_is_due;    /* it counts as busy, and waits for the updater */

    unsigned busy; /* legs that have been started and have not ended, and threads in a turn */
    bool turn_is_due, stop_is_due;
    struct tow_chain unslotted;   /* legs that wait for a slot */
    struct tow_chain quick, slow; /* legs whose next step is due */
    struct tow_chain in_flight;   /* legs whose request has been posted, and has not ended */
    struct tow_chain failed;      /* legs whose party is lost */
    unsigned free_slots;          /* bits */
};

static inline tow_tensors *tow_set_of(const tow_transfer *transfer)
{
    return transfer->outfit.order.ours;
}

/* Has a leg run. The caller then does the work, or calls tow_run_leave(). */
void tow_run_start(tow_transfer *transfer, struct tow_leg *leg);

/* Does one piece of the legs' work, for which it releases the lock, or returns false if there is
 * none. Only with `slow` does it convert elements. */
bool tow_run_legs(tow_transfer *transfer, bool slow);

/* Counts off a leg or a turn that has ended. */
void tow_run_settle(tow_transfer *transfer);

/* Leaves any work that is due to the crew. */
void tow_run_leave(tow_transfer *transfer);

/* Waits, without the lock, on a leg that is in flight. That lends this thread to its route. */
void tow_run_help(struct tow_leg *leg, int timeout_ms);

/* Has a running post fail with `status` and the last error, unless it is failing already. */
void tow_run_fail(tow_transfer *transfer, tow_status status);

/* Takes a leg off the count of each of its tensors, and wakes callers if one has arrived. */
void tow_run_count_down(tow_transfer *transfer, const uint32_t *roots, size_t count);
