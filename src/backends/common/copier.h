/* A carrier for routes on which this process does all the copying. It cuts ops into chunks and
 * spreads those over the workers and any caller that polls. */
#ifndef TOW_BACKENDS_COMMON_COPIER_H
#define TOW_BACKENDS_COMMON_COPIER_H

#include "spi/transport.h"

#include <pthread.h>

enum {
    TOW_CHUNK_PIECES = 512
};

struct tow_chunk {
    const struct tow_plan *plan;
    tow_direction direction;
    struct tow_piece pieces[TOW_CHUNK_PIECES];
    size_t count;  /* 0 for an empty op */
    void *context; /* in which GPU memory is copied; NULL for each piece's own */
    bool fragile;  /* its remote memory is, though its regions do not say so */
    uint64_t after_fence;
    enum tow_retry retry; /* these two may be set along with a failure */
    struct tow_fence fence;
};

struct tow_copier;

/* Runs on many threads at once. TOW_PENDING parks the op until the next tow_copier_resume(),
 * after which it starts over. */
typedef tow_status (*tow_copy_chunk)(struct tow_copier *copier, struct tow_chunk *chunk);

struct tow_copier {
    struct tow_carrier carrier;
    tow_copy_chunk copy;
    _Atomic uint64_t moved_at;
    atomic_bool has_work;

    pthread_mutex_t lock;
    struct tow_chain queue, parked;
    uint64_t resumes;

    unsigned hand_count;
    struct tow_hand *hands;
};

/* A copier must be destroyed even if this fails. */
tow_status tow_copier_init(struct tow_copier *copier, const struct tow_host *host,
                           struct tow_ref *owner, tow_copy_chunk copy);
void tow_copier_destroy(struct tow_copier *copier);

/* Restarts the parked ops or, if `fault` is given, fails them with it. */
void tow_copier_resume(struct tow_copier *copier, const struct tow_fault *fault,
                       enum tow_retry retry);

/* The slice has at most TOW_CHUNK_PIECES blocks. */
void tow_chunk_fill(struct tow_chunk *chunk, const struct tow_op *op,
                    const struct tow_slice *slice);

/* Copies a chunk whose remote addresses are valid in this process. It may change the pieces. */
tow_status tow_chunk_copy(struct tow_chunk *chunk);

#endif
