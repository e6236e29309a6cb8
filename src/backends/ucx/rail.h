/* One worker's connection to one peer, and the ops on it. link.c keeps the connection, queues.c
 * keeps the ops, window.c moves them, and initiator.c drives all three. */
#ifndef TOW_BACKENDS_UCX_RAIL_H
#define TOW_BACKENDS_UCX_RAIL_H

#include "backends/ucx/grants.h"
#include "backends/ucx/parcel.h"
#include "backends/ucx/probe.h"
#include "backends/ucx/queues.h"
#include "base/patience.h"

enum {
    TOW_UCX_SLOTS = 512
};

struct tow_ucx_initiator;

/* A worker's address. It lasts as long as its endpoint, since a link may be reading it. */
struct tow_ucx_address {
    struct tow_ucx_address *next; /* among all that the endpoint has had */
    size_t size;
    uint8_t bytes[]; /* followed by TOW_UCX_ADDRESS_SLACK zeros */
};

struct tow_ucx_peer {
    bool is_nixl, takes_frames;
    bool by_rdma; /* hardware carries out its puts and gets */
    uint8_t proof[TOW_UCX_PROOF_SIZE];
    _Atomic(const struct tow_ucx_address *) address;
};

enum tow_ucx_phase {
    TOW_UCX_DOWN,
    TOW_UCX_GREETING,
    TOW_UCX_UP,
    TOW_UCX_CLOSING, /* its endpoint has gone, but not yet all its requests */
};

/* A request that UCX has not finished. */
struct tow_ucx_slot {
    struct tow_ucx_rail *rail;
    struct tow_op *op; /* NULL if no op waits for it any more */
    uint64_t bytes;    /* 0 in the flush that ends a WRITE */
    struct tow_ucx_slot *next;

    /* For frames. */
    bool flushes;
    bool fragile;    /* a fetch's `parts` are */
    unsigned frames; /* that UCX has yet to send */
    ucs_status_t result;
    struct tow_chain parcels; /* those frames, until they are voided */
    struct tow_chain awaited; /* in the link's `sending` or `awaited` */
    uint64_t mark;            /* a flush's frame number; the bytes that a fetch lacks */
    ucp_dt_iov_t *parts;      /* where a fetch's bytes go */
};

struct tow_ucx_rail {
    struct tow_ucx_initiator *initiator;
    const struct tow_ucx_peer *peer;
    struct tow_ref *owner; /* the initiator holds a reference while it knows the link */
    _Atomic uint64_t moved_at;
    _Atomic uint64_t probe_moved_at; /* when the bytes ahead of the last probe did */
    atomic_uint op_count;
    atomic_bool unsettled; /* bytes of an ended WRITE may still land */
    atomic_bool retired;
    atomic_bool left; /* its route is off for this peer */

    /* Under the initiator's `mail_lock`. */
    struct tow_chain mail, in_mail;

    /* The rest is under the worker's lock. */
    struct tow_chain queues[TOW_UCX_QUEUES];
    unsigned held, transfers; /* the ops in the queues, and how many of them have a plan */

    struct tow_chain in_initiator;
    struct tow_range by_due; /* while it rests with `due` set */
    uint64_t due;
    bool rests, roused;
    bool polls; /* it counts among the initiator's `polling` */

    struct tow_range by_session;
    struct tow_ucx_watch watch;
    const struct tow_ucx_address *dialled;
    enum tow_ucx_phase phase;
    struct tow_patience patience; /* with a silent peer, or while it closes with UCX */
    struct tow_fault fault;       /* why the connection is lost, until its ops have ended */
    bool is_short;                /* `fault` is this process's lack of descriptors or memory */
    bool moved, timed_out;        /* since it was last tended */
    unsigned timeouts;            /* since it last moved */

    struct tow_ucx_grants grants;
    struct tow_fence fence; /* that came with the leases */
    uint64_t used_at;       /* when it last had a transfer */
    uint64_t returns, last_note, abandoned_session;
    uint32_t notes_lost;
    bool recalled;

    struct tow_ucx_probe probe;

    struct tow_ucx_slot *slots, *free_slots;
    unsigned requests;
    uint64_t bytes;
    uint64_t slice_bytes;    /* the most that an op issues in one turn */
    uint64_t ahead_of_probe; /* of `bytes`, those that were issued before the last probe */
    bool unflushed;          /* a put has been issued since the last flush was */
    uint64_t frames, flushed_frames;
    struct tow_chain sending, awaited; /* slots that UCX ends, and that an answer does */
};

void tow_ucx_rail_init(struct tow_ucx_rail *rail, struct tow_ucx_initiator *initiator,
                       const struct tow_ucx_peer *peer, struct tow_ref *owner);

void tow_ucx_rail_receive(struct tow_ucx_rail *rail, const struct tow_ucx_message *message);

/* As tend() of a role. */
bool tow_ucx_rail_tend(struct tow_ucx_rail *rail, uint64_t now, struct tow_chain *ended,
                       uint64_t *due);

/* Lets go of the endpoint, with no goodbye. Its ops start again on the next one. */
void tow_ucx_rail_abandon(struct tow_ucx_rail *rail, uint64_t now);

void tow_ucx_rail_send(struct tow_ucx_rail *rail, enum tow_ucx_verb verb, uint64_t number,
                       const void *payload, size_t size);

/* Keeps the failure that an answer carries. */
void tow_ucx_keep_refusal(struct tow_fault *fault, const struct tow_ucx_message *message);

/* Keeps the first failure of the connection. */
void tow_ucx_rail_fail(struct tow_ucx_rail *rail, ucs_status_t result);

#endif
