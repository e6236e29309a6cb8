/* The initiator's side of direct copies: its connection to one owner, and the owner's files that it
 * has mapped. Only its own task connects, maps and tears down; copying threads ask it to. */
#ifndef TOW_BACKENDS_SHM_GRANTEE_H
#define TOW_BACKENDS_SHM_GRANTEE_H

#include "backends/shm/one_sided.h"
#include "engines/copy/copier.h"
#include "engines/wire/dialer.h"

/* One of the owner's files. */
struct tow_view {
    uint64_t id, size;
    char *base; /* NULL until it is mapped */
    bool writable;
    bool fragile; /* as in struct tow_facts */
    bool honest;  /* mincore() tells which of its pages exist */
    bool refused;
    void *context; /* for a GPU's allocation: where it is wanted */
    uint64_t life; /* of that */
    bool opened;
    atomic_bool *touched; /* for each huge page's worth: whether its page tables are filled */
};

struct tow_grantee {
    struct tow_task task;
    struct tow_services *services;
    struct tow_target *target;
    struct tow_copier map, cma;
    pid_t pid;
    uint64_t beacon;
    atomic_bool may_use_cma;
    atomic_bool wanted, closing;
    _Atomic uint64_t taken_hazards, hazard_serial;

    /* The task's own. */
    struct tow_dialer *dialer;
    uint64_t dialled_at;
    bool asking;
    uint64_t gone_seen; /* the grants' count of files that have gone, when it last looked */

    /* Read-locked for the whole of a chunk. */
    pthread_rwlock_t lock;
    int fd, process;
    uint64_t clock_lead; /* the most that our clock is ahead of the owner's, modulo 2^64 */
    const struct tow_grants *grants;
    struct tow_hazards *hazards; /* set last: the link is up */
    struct tow_view *views;      /* by file slot */
    size_t view_count;
    uint32_t *wishes; /* the slots of views to ask for, which the task takes under a read lock */
    size_t wish_count, wish_capacity;
};

/* A link must be destroyed even if this fails. `target` outlives it. */
tow_status tow_grantee_init(struct tow_grantee *grantee, struct tow_services *services,
                            struct tow_ref *owner, struct tow_target *target, tow_copy_chunk map,
                            tow_copy_chunk cma);
void tow_grantee_disconnect(struct tow_grantee *grantee);
void tow_grantee_destroy(struct tow_grantee *grantee);

/* Starts a chunk: on TOW_OK its regions are granted, and stay so until tow_link_leave().
 * TOW_PENDING has asked for a connection. */
tow_status tow_grantee_enter(struct tow_grantee *grantee, struct tow_chunk *chunk,
                             unsigned *hazard);
void tow_grantee_leave(struct tow_grantee *grantee, unsigned hazard);

/* Between those two. */
tow_status tow_grantee_check_alive(const struct tow_grantee *grantee);

/* Outside them: asks for all the files of a plan's remote regions. Returns TOW_PENDING. */
tow_status tow_grantee_want_files(struct tow_grantee *grantee, const struct tow_plan *plan);

#endif
