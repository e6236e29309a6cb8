/* A fetch brings batches to one version, a window of them at a time. For each it gets a packet,
 * applies any delta, and checks the hash. If that is wrong it reads the whole batch, and checks
 * again. The updater's thread alone uses it. */
#pragma once

#include "versions/batches.h"
#include "versions/owners.h"
#include "versions/relay.h"
#include "versions/seniors.h"

enum {
    TOW_WINDOW = 16
};

/* The work on one batch. */
struct tow_trip {
    enum {
        TOW_TRIP_FREE,
        TOW_TRIP_WAITING, /* for the followed source to have the batch, since its own has failed */
        TOW_TRIP_ASKING,
        TOW_TRIP_READING
    } stage;
    size_t batch;
    size_t source; /* as in struct tow_seniors */
    uint64_t base; /* that the packet has been asked for with */
    uint64_t hash;
    unsigned wrong;      /* how often the owner's bytes have had another hash */
    unsigned lost;       /* how often its packet has been overwritten in the narrowest window */
    uint64_t timed_from; /* when it started, if it times its source; else 0 */
    struct tow_inquiry inquiry;
};

/* What lasts from one fetch of a set to the next. Starts zeroed, apart from the tray's set. */
struct tow_fetch_room {
    struct tow_tray tray;
    struct tow_slots_memory slots; /* where an owner's bytes land: 1 MiB for each trip */
};

/* The caller fills in the first part, and zeroes the rest. */
struct tow_fetch {
    struct tow_fetch_room *room;
    struct tow_batches *batches;
    struct tow_owners *owners;
    struct tow_owner *const *parties; /* by a batch's party */
    struct tow_seniors *seniors;
    struct tow_relay *relay; /* NULL if nobody is served */
    uint64_t version;
    tow_priority priority;
    tow_update_info *info; /* is counted up */

    struct tow_trip trips[TOW_WINDOW];
    size_t narrowed; /* by how much the window is, since replies have been lost */
    size_t next;     /* batch */
    size_t done;
    uint64_t done_bytes, whole_bytes;
    bool is_overtaken; /* an owner no longer has the version */
};

/* Takes the next steps, and waits for nothing but the GPU. It returns TOW_PENDING until all batches
 * are done, also if the fetch is overtaken or an owner is lost. */
tow_status tow_fetch_work(struct tow_fetch *fetch, struct tow_vigil *vigil);

/* After this, nothing touches our tensors. */
void tow_fetch_end(struct tow_fetch *fetch);
