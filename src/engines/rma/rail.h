/* A rail is one worker's connection to one peer. This file has its state, and what its parts share.
 * Each part calls only those after it:
 *
 *     initiator.c  tends the rails of one worker
 *     lifecycle.c  connects a rail, takes its messages, completes its ops and closes it
 *     relay.c      repeats its last words on the peer's other links
 *     window.c     takes slices from the queues and issues them
 *     hauls.c      moves a slice of GPU memory through stages
 *     turn.c       decides which way a slice goes
 *     frames.c     moves a slice in messages
 *     access.c     issues puts, gets and flushes
 *     slots.c      follows each slice until it can be returned to its queue
 *
 * An op's `stamp` is the number of a batch of notifications once that has been sent; for a
 * transfer, see tow_rma_grants_check(). `waiting` is set in a transfer that must go in frames
 * because its memory is fragile. `state` is set in an op that counts in `draining`. */
#pragma once

#include "base/patience.h"
#include "engines/rma/agenda.h"
#include "engines/rma/backlog.h"
#include "engines/rma/grants.h"
#include "engines/rma/parcel.h"

/* A peer's worker address. It lasts as long as the peer, since a rail may be reading it. */
struct tow_rma_address {
    struct tow_rma_address *next; /* among all that the peer has had */
    size_t size;
    uint8_t bytes[]; /* followed by TOW_RMA_ADDRESS_SLACK zeros */
};

/* What all the rails to one peer know of it. */
struct tow_rma_peer {
    bool is_nixl;
    uint8_t proof[TOW_RMA_PROOF_SIZE];
    atomic_bool retired;    /* it will get no more ops */
    atomic_bool left;       /* the route is off for it */
    atomic_uint generation; /* of new sessions; see TOW_GENERATIONS */

    struct tow_rma_relay *relay; /* NULL unless it has links */
};

/* One of the workers that a peer serves initiators with. */
struct tow_rma_far_end {
    const struct tow_rma_peer *peer;
    unsigned number; /* of its context at the peer */

    /* The driver's judge() sets these. */
    bool by_rdma;          /* an RDMA device moves its puts and gets */
    bool copies;           /* either end may copy their bytes with the CPU */
    bool takes_frames;     /* host memory goes to it in frames, not by put and get */
    bool lets_puts_linger; /* it may carry out a put after it has cut the initiator off */
    uint64_t nics;         /* for the driver's own use */

    _Atomic(const struct tow_rma_address *) address;
};

enum tow_rma_phase {
    TOW_RMA_DOWN,
    TOW_RMA_GREETING,
    TOW_RMA_UP,
    TOW_RMA_CLOSING, /* its connection has gone, but not all its requests have ended */
};

struct tow_rma_slot;
struct tow_rma_haul;

struct tow_rma_rail {
    struct tow_rma_worker *worker;
    struct tow_ranges *sessions; /* the worker's connected rails, by their session's id */
    const struct tow_rma_far_end *far;
    const struct tow_rma_peer *peer; /* that of `far` */
    unsigned link;                   /* its number in the peer's striper */
    struct tow_chain in_relay;       /* under the relay's lock */
    struct tow_rma_entry entry;
    struct tow_rma_backlog backlog;
    _Atomic uint64_t probe_moved_at; /* when the bytes ahead of the last probe last advanced */
    atomic_bool unsettled;           /* bytes of a WRITE that has ended may still land */

    _Atomic(enum tow_rma_phase) phase; /* written under the worker's lock */

    /* The rest is under the worker's lock. First, the connection. */
    struct tow_rma_connection connection;
    const struct tow_rma_address *dialled;
    struct tow_range by_session; /* in `sessions`; its `start` is the session's id */
    uint64_t abandoned_session;  /* for the next greeting to end, or 0 */
    bool redials;                /* it is to send that greeting even if it has no op */
    uint64_t generation;         /* of its link */
    uint64_t relayed;            /* how many of the relay's notices it has seen */
    uint64_t nudge_at;           /* the earliest time for the next nudge */
    uint64_t revision;           /* the target's */
    struct tow_patience
        patience;           /* with a silent peer, or with the library while the rail closes */
    struct tow_fault fault; /* why the connection is lost, until its ops have ended */
    bool is_short;          /* `fault` is this process's lack of descriptors or memory */
    bool moved, timed_out;  /* what has happened since the rail was last tended */
    bool polls;             /* it counts in its initiator's `polling` */
    unsigned timeouts;      /* rounds in which an op has timed out, since the rail last moved */
    unsigned draining;      /* ops that have been stopped while the library has their memory */

    /* Leases. */
    struct tow_rma_grants grants;
    uint64_t used_at; /* when the rail last had a transfer */
    uint64_t returns; /* how often this session has given its leases back */
    bool recalled;    /* it must give them back now */

    /* What the next REPORT is to say. It outlasts a session. */
    uint64_t unreported[2]; /* bytes, by tow_direction */
    uint64_t report_at;     /* when it is due, or 0 if that has not been set */

    /* Notifications and pings. */
    uint64_t last_note;  /* the number of the last batch */
    uint32_t notes_lost; /* batches that have timed out */
    struct tow_rma_probe probe;
    struct tow_rma_slot *probe_slot; /* while `probe` runs */

    /* The window: what has been issued and is not over. */
    struct tow_rma_slot *slots;
    struct tow_chain free_slots, busy_slots; /* the busy ones are in the order of their issue */
    unsigned notes;                          /* busy slots of the kind TOW_RMA_NOTE */
    unsigned requests;                       /* all other busy slots */
    unsigned accesses;                       /* puts, gets and flushes that have not ended */
    uint64_t bytes;                          /* in the busy slots */
    uint64_t ahead_of_probe;    /* how many of those were issued before the last probe */
    uint64_t slice_bytes;       /* the most that an op issues in one turn */
    bool unflushed;             /* a put has been issued since the last flush */
    uint64_t frames;            /* the number of the last PUT or FLUSH */
    uint64_t flushed_frames;    /* the number of the last FLUSH */
    struct tow_rma_haul *hauls; /* NULL until one is needed */
    unsigned haul_count;
    const struct tow_op *doomed; /* it is to fail as soon as the rail has settled */
};

/* Sets up a rail that is down, except for its `entry`. */
void tow_rma_rail_init(struct tow_rma_rail *rail, struct tow_rma_worker *worker,
                       struct tow_ranges *sessions, const struct tow_rma_far_end *far);

/* The address that the rail last connected to. */
static inline struct tow_reader tow_rma_rail_dialled(const struct tow_rma_rail *rail)
{
    return tow_reader_of(rail->dialled->bytes, rail->dialled->size);
}

/* The packed key by which the rail reaches a grant's region. It is whole, or else empty. */
struct tow_reader tow_rma_rail_key(const struct tow_rma_rail *rail,
                                   const struct tow_rma_grant *grant);

/* Sends a message of the rail's session. If that fails, so does the rail. */
void tow_rma_rail_send(struct tow_rma_rail *rail, enum tow_rma_verb verb, uint64_t number,
                       const void *payload, size_t size);

/* Records that a request of the rail's has succeeded, which holds off its timeouts. */
void tow_rma_rail_advance(struct tow_rma_rail *rail);

/* Keeps the first failure of the connection, with this thread's last error, unless the rail is
 * closing anyway. */
void tow_rma_rail_fail(struct tow_rma_rail *rail, tow_status result);
