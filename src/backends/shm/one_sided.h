/* How an owner lets a peer on its host copy directly, and takes that back.
 *
 * The owner keeps a table of grants, which peers map read-only. Each peer also shares a page of
 * hazards with it. Before a chunk the peer publishes which grants it is about to use, and then
 * checks that they still stand; afterwards it clears the hazard. To revoke, the owner clears the
 * grant and then waits out the hazards that cover it. All four steps are sequentially consistent,
 * so either the peer sees the revocation or the owner sees the hazard. A fence works the same way,
 * through a word beside the hazards. tests/models/revocation.pml checks both. */
#ifndef TOW_BACKENDS_SHM_ONE_SIDED_H
#define TOW_BACKENDS_SHM_ONE_SIDED_H

#include "spi/transport.h"

enum {
    TOW_FILES_MAX = 65536,
    TOW_HAZARDS = 64,
    TOW_GONE_KEPT = 4096,
    TOW_NO_FILE = TOW_FILES_MAX
};

/* A free slot holds 0. */
struct tow_grants {
    _Atomic uint64_t files[TOW_FILES_MAX];     /* the file's id */
    _Atomic uint64_t regions[TOW_REGIONS_MAX]; /* from tow_grant_of() */
    /* How many files have gone, and in a ring the slots of the latest. The slot is written first.
     */
    _Atomic uint64_t gone_count;
    _Atomic uint32_t gone[TOW_GONE_KEPT];
};

static inline uint64_t tow_grant_of(uint64_t serial, unsigned denies)
{
    return serial << 2 | denies;
}

struct tow_hazards {
    /* 0, or a serial that changes each time, the lowest slot and the highest: 16, 24 and 24 bits.
     */
    struct {
        _Alignas(64) _Atomic uint64_t value;
    } at[TOW_HAZARDS];
    atomic_uint used; /* how many of those the peer has ever set; raised before it sets another */
    atomic_uint notice_sent; /* keeps TOW_FILES_CHANGED from piling up in the socket */
    /* The owner's last on this peer. The time is on the owner's clock, and is written first. */
    _Atomic uint64_t fence, fenced_at;
};

static inline uint64_t tow_hazard_make(uint64_t serial, uint32_t lowest, uint32_t highest)
{
    return (serial % 0xffff + 1) << 48 | (uint64_t)lowest << 24 | highest;
}

static inline bool tow_hazard_covers(uint64_t hazard, uint32_t slot)
{
    return hazard && slot >= (hazard >> 24 & 0xffffff) && slot <= (hazard & 0xffffff);
}

/* A region's key, as it stands in metadata. */
struct tow_shm_key {
    uint32_t slot;
    uint32_t file_slot; /* TOW_NO_FILE if it cannot be mapped */
    uint64_t file_id, file_offset;
    uint64_t driver_owned;
    uint32_t head, tail; /* as in struct tow_facts */
};

/* The messages on the socket. Each of the first three comes with a descriptor. */
enum tow_grant_message_kind {
    TOW_GRANTS = 1,
    TOW_HAZARD_PAGE,
    TOW_FILE,          /* answers TOW_WANT_FILE; a size of 0 and no descriptor if it has gone */
    TOW_FILES_CHANGED, /* some file has gone, and should be unmapped */
    TOW_REFUSED,
    TOW_WANT_FILE,
    TOW_SHORT, /* in place of one of the first three: the owner lacks descriptors or memory for now
                */
};

struct tow_grant_message {
    uint32_t kind, slot;
    uint64_t id, size;
    uint32_t writable;
    uint32_t fragile;     /* as in struct tow_facts */
    uint64_t sent_at;     /* on the sender's clock */
    struct tow_share gpu; /* in place of a descriptor, if it has a `base` */
};

/* A page at a random address that only the owner has mapped. A cross-process copy stops at its
 * first bad address, so one that begins here cannot hit another process that was given the pid. */
struct tow_beacon {
    uint64_t incarnation;
    uint64_t scratch;
};

#endif
