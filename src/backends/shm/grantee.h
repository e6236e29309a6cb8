/* The grantee is the initiator's side of one-sided copies (see one_sided.h): its connection to one
 * owner, and the owner's files that it has mapped. Only the grantee's task connects and maps files.
 * A copying thread that needs either asks the task to do it. */
#pragma once

#include "backends/shm/gpu_view.h"
#include "backends/shm/one_sided.h"
#include "engines/copy/copier.h"
#include "engines/wire/dialer.h"

/* A view is the grantee's mapping of one of the owner's files, or of a GPU allocation. */
struct tow_view {
    uint64_t id, size;
    char *base;               /* of a file; NULL until it is mapped */
    struct tow_gpu_view *gpu; /* of a GPU allocation; NULL until the owner has described it */
    bool writable;
    bool fragile; /* as in struct tow_facts */
    bool honest;  /* mincore() tells which of its pages exist */
    bool refused;
    bool on_gpu;
    atomic_bool *touched; /* for each huge page's worth: whether its page tables are filled */
};

/* Whether the owner has yet to answer for a view that is wanted. */
static inline bool tow_view_is_awaited(const struct tow_view *view)
{
    return !view->base && !view->gpu && !view->refused;
}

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

    /* Only the grantee's task uses these. */
    struct tow_dialer *dialer;
    uint64_t dialled_at;
    bool asking;
    uint64_t gone_seen; /* the hazards' `gone_count` when the task last looked */

    /* Guards the fields below. A copying thread read-locks it for the whole of a chunk. */
    pthread_rwlock_t lock;
    int fd, process;
    uint64_t clock_lead; /* the most that our clock is ahead of the owner's, modulo 2^64 */
    const struct tow_grants *grants;
    struct tow_hazards *hazards; /* set last, so it shows that the grantee is connected */
    struct tow_view *views;      /* by file slot */
    size_t view_count;
    uint32_t *wishes; /* the slots of views to ask for, which the task takes under a read lock */
    size_t wish_count, wish_capacity;
};

/* Sets up a grantee inside `owner`, whose two copiers move chunks with `map` and `cma`. `target`
 * outlives it. It must be destroyed even if this fails. */
tow_status tow_grantee_init(struct tow_grantee *grantee, struct tow_services *services,
                            struct tow_ref *owner, struct tow_target *target, tow_copy_chunk map,
                            tow_copy_chunk cma);

/* Has the task close the connection for good, and unmap the views. */
void tow_grantee_disconnect(struct tow_grantee *grantee);

/* Frees what the grantee holds. Call it from the owner's destructor. */
void tow_grantee_destroy(struct tow_grantee *grantee);

/* Publishes a hazard for a chunk. After TOW_OK the chunk's regions may be copied until
 * tow_grantee_leave(). TOW_PENDING means that the task has been asked to connect. */
tow_status tow_grantee_enter(struct tow_grantee *grantee, struct tow_chunk *chunk,
                             unsigned *hazard);

/* Counts a chunk's `bytes` for the owner, once they have been copied. The thread has not left. */
static inline void tow_grantee_count(struct tow_grantee *grantee, unsigned hazard,
                                     enum tow_copy_route route, tow_direction direction,
                                     uint64_t bytes)
{
    _Atomic uint64_t *copied = &grantee->hazards->at[hazard].copied[2 * route + direction];
    tow_poke(copied, tow_peek(copied) + bytes);
}

/* Clears the hazard that tow_grantee_enter() gave. */
void tow_grantee_leave(struct tow_grantee *grantee, unsigned hazard);

/* Fails with TOW_ERR_PEER_LOST if the owner has gone. A copying thread must have entered. */
tow_status tow_grantee_check_alive(const struct tow_grantee *grantee);

/* Asks the task to map the files of all of a plan's remote regions. The thread must have left.
 * Returns TOW_PENDING, unless memory is short. */
tow_status tow_grantee_want_files(struct tow_grantee *grantee, const struct tow_plan *plan);

/* The tow_copy_chunk of a grantee's `map` copier. */
tow_status tow_map_copy(struct tow_copier *copier, struct tow_chunk *chunk);

/* Serves takes_rows() of that copier. */
uint32_t tow_map_takes_rows(const struct tow_piece_rows *rows);

/* The objection() of map: why a peer's region cannot be mapped, or NULL if it can. */
const char *tow_map_objection(const struct tow_region *region);
