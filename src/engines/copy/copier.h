/* A carrier for routes on which this process does all the copying. It spreads its ops' chunks over
 * the workers and any caller that polls. */
#pragma once

#include "engines/copy/chunk.h"
#include "schedule/queue.h"
#include "spi/transport.h"

struct tow_copier;

/* Runs on many threads at once. TOW_PENDING parks the op until the next tow_copier_resume(),
 * after which it starts over. */
typedef tow_status (*tow_copy_chunk)(struct tow_copier *copier, struct tow_chunk *chunk);

/* A queue and the tasks that serve it. */
struct tow_gang {
    struct tow_queue queue;
    struct tow_copier *copier;
    _Atomic uint64_t moved_at;
    struct tow_paging paging;
    struct tow_hand *hands; /* one for each of the agent's threads */
};

struct tow_copier {
    struct tow_carrier carrier;
    tow_copy_chunk copy;
    struct tow_services *services;
    struct tow_ref *owner;
    unsigned hand_count;

    /* Optional. How many of these rows, from the first on, `copy` takes as one chunk of rows. */
    uint32_t (*takes_rows)(const struct tow_piece_rows *rows);

    /* A chunk with GPU memory waits for the GPU, so such ops have a gang of their own. It runs on
     * the agent's GPU loop, and gets its hands with its first op. */
    struct tow_gang on_host, on_gpu;
};

/* The copier lives inside `owner`. It must be destroyed even if this fails. */
tow_status tow_copier_init(struct tow_copier *copier, struct tow_services *services,
                           struct tow_ref *owner, tow_copy_chunk copy);
void tow_copier_destroy(struct tow_copier *copier);

/* Restarts the parked ops or, if `fault` is given, fails them with it. */
void tow_copier_resume(struct tow_copier *copier, const struct tow_fault *fault,
                       enum tow_retry retry);
