/* A circuit is the engine's connection, made of datagrams that arrive in any order. This file has
 * the state of circuits and of their worker, and what their parts share. Each part calls only those
 * after it, and all run under the worker's lock:
 *
 *     worker.c    tends the busy circuits, and waits
 *     dialer.c    makes and closes circuits for the engine
 *     receiver.c  takes datagrams, and puts them in order
 *     accesses.c  issues puts and gets, and takes them back
 *     sender.c    sends datagrams
 *
 * Accesses go through an outlet of their own, which is replaced in order to stop them: by an
 * initiator whose own do not end, and by a target that cuts an initiator off. The other circuits
 * then carry on through the new outlet. */
#pragma once

#include "backends/fabric/mailbox.h"
#include "base/patience.h"
#include "engines/rma/parcel.h"

/* The `handle` of a struct tow_rma_worker. */
struct tow_fabric_worker {
    struct tow_rma_worker *base;
    struct tow_fabric_nic *nic;
    struct tow_ranges circuits; /* by id */
    struct tow_chain busy;      /* circuits that may have something to do without an event */
    uint64_t due;               /* when the busy circuits must next be tended */

    uint64_t least_read_ns; /* that a read of the queue of `for_accesses` has taken */
    uint64_t awake_until;   /* it does not wait before then, since the provider copies */

    bool was_active;    /* it has had something to do since it last waited */
    uint64_t active_at; /* when that was last so */

    /* New circuits use the last. A target has only one, whose address stands in its metadata. */
    struct tow_chain mailboxes;

    struct tow_fabric_outlet *for_accesses; /* may be NULL */
    uint64_t edition;                       /* counts the times that it has been replaced, from 1 */
    struct tow_chain issued;                /* accesses that libfabric has */
    struct tow_chain spare_accesses;
    uint64_t shedding_since; /* 0 unless some issued accesses are no longer wanted */
};

/* A numbered datagram that has come before its turn. */
struct tow_fabric_early {
    struct tow_fabric_header header;
    size_t size;
    uint8_t body[];
};

struct tow_fabric_circuit {
    struct tow_fabric_worker *worker;
    struct tow_range by_id; /* its `start` is the id, which is random */
    struct tow_chain in_busy;
    struct tow_rma_connection *owner; /* NULL before it is accepted, and once it is closed */
    struct tow_fabric_mailbox *mailbox;
    struct tow_fabric_addressee *peer; /* of that mailbox */
    bool is_closed;
    bool has_failed;  /* it sends nothing more, but for a GONE */
    bool is_deserted; /* the peer has closed it */
    uint64_t closed_at;

    /* Sending. */
    struct tow_chain parcels;
    size_t parcel_count;
    size_t offset;                    /* how much of the first parcel's payload has been sent */
    struct tow_fabric_datagram *next; /* the one that the provider has refused so far, or NULL */
    uint64_t refused_at;              /* when it first did so, or 0 */
    struct tow_patience patience;     /* with those refusals */
    uint64_t sent, peer_taken;        /* counts of numbered datagrams */
    uint64_t pings;                   /* the number of the last PING */
    uint64_t answered_ping;           /* the highest number that a STATUS has answered */
    uint64_t told_edition;            /* in the last STATUS */
    bool owes_ping, owes_status, owes_farewell;

    /* Receiving. */
    bool has_heard;
    uint64_t taken, told_taken; /* the count of numbered datagrams, and what the peer was told */
    uint64_t last_ping;         /* the highest number among the peer's */
    struct tow_fabric_early
        *early[TOW_FABRIC_WINDOW + 1]; /* by number; a CLOSE may pass the window */
    struct tow_writer message;         /* the parts of one, so far */

    /* An initiator's accesses. */
    struct tow_chain
        accesses; /* all that have not ended, and flushes, in the order of their start */
    struct tow_chain waiting;     /* those that are yet to be issued */
    struct tow_chain doubted;     /* those that have failed, perhaps since the target has moved */
    struct tow_fault doubt;       /* their failure */
    uint64_t doubt_ping;          /* the PING whose answer decides about them */
    uint64_t stalled_at;          /* since when the provider has refused the next access, or 0 */
    struct tow_fabric_status far; /* all zero until the target has told */
    struct tow_fabric_addressee *far_outlet; /* the addressee of `far`, or NULL */
    uint64_t far_outlet_edition;             /* the worker's edition that it belongs to */
};

static inline struct tow_fabric_circuit *tow_fabric_circuit_of(struct tow_range *node)
{
    return node ? TOW_CONTAINER(node, struct tow_fabric_circuit, by_id) : NULL;
}

/* Makes a circuit with no owner, to the mailbox that has this address. */
tow_status tow_fabric_circuit_create(struct tow_fabric_mailbox *mailbox, uint64_t id,
                                     const struct tow_fabric_address *address,
                                     struct tow_fabric_circuit **circuit);

/* Frees a circuit that has no access. It ends no parcel. */
void tow_fabric_circuit_destroy(struct tow_fabric_circuit *circuit);

/* Has the circuit tended at the end of this round. */
void tow_fabric_circuit_rouse(struct tow_fabric_circuit *circuit);

/* Keeps the first failure, with this thread's last error, and tells the owner. */
void tow_fabric_circuit_fail(struct tow_fabric_circuit *circuit, tow_status status);

/* Ends a circuit that has an owner, which is to start its requests again on a new one. */
void tow_fabric_circuit_interrupt(struct tow_fabric_circuit *circuit);

/* The circuit loses its owner, and is freed once it has said farewell and has no access. */
void tow_fabric_circuit_close(struct tow_fabric_circuit *circuit);

/* Fails all the circuit's parcels. */
void tow_fabric_circuit_drop_parcels(struct tow_fabric_circuit *circuit);

/* Ends the first of the circuit's parcels. With a failure comes this thread's last error. */
void tow_fabric_circuit_end_parcel(struct tow_fabric_circuit *circuit, tow_status result);

/* Lets go of the circuit's `far_outlet`. */
void tow_fabric_circuit_forget_far(struct tow_fabric_circuit *circuit);

/* Has the worker's busy circuits tended by this time. */
static inline void tow_fabric_tend_by(struct tow_fabric_worker *worker, uint64_t time)
{
    worker->due = tow_min(worker->due, time);
}

/* No event says that a provider has room again. This has what it has refused `since` that time
 * tried again, less and less often. */
static inline void tow_fabric_retry(struct tow_fabric_worker *worker, uint64_t since, uint64_t now)
{
    tow_fabric_tend_by(worker,
                       now + tow_min(50 * TOW_US + (now - tow_min(since, now)) / 8, 20 * TOW_MS));
}
