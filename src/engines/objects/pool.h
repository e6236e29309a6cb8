/* The carrier of an object store: a pool of threads that have one HTTP connection each. It cannot
 * use the event loop, since libcurl and name lookups may block.
 *
 * A chore is the pool's work for one op, and a strand is its work on one object. The arbiter gives
 * each step of a strand, such as one ranged GET, a connection as its slot. Several threads may take
 * steps of one strand at once. A chore halts when its op fails or is stopped. It outlives the op if
 * it has to tidy up on the server. */
#pragma once

#include "engines/objects/connection.h"
#include "engines/storage/arbiter.h"
#include "schedule/queue.h"
#include "spi/transport.h"

enum {
    TOW_OBJECT_CONNECTIONS_MAX = 256,

    /* Connections that have stalled are replaced, until there are this many times as many. */
    TOW_OBJECT_GROWTH = 3
};

struct tow_object_range;

struct tow_object_thread {
    struct tow_http_connection connection;
    struct tow_object_pool *pool;
    pthread_t id;
    struct tow_chore *chore;     /* whose step it is taking, or NULL */
    struct tow_account *account; /* that has its slot during a step */
    const char *commits;         /* the key of the object that its call may replace, or NULL */
};

/* It starts zeroed, and has steps to give while it is open and offered. */
struct tow_strand {
    struct tow_turn turn;
    struct tow_chore *chore;
    struct tow_tenant *tenant; /* NULL unless it is open */
    struct tow_chain node;     /* among the chore's strands */
};

enum tow_chore_phase {
    TOW_CHORE_WORKING,
    TOW_CHORE_TIDYING, /* the op's outcome is known, and it waits only briefly for the tidying */
    TOW_CHORE_FINISHED,
};

/* Reading, writing or querying. The functions run under the pool's lock. */
struct tow_chore_kind {
    size_t size; /* of a struct that starts with the chore, and is zeroed at first */

    /* Takes a step of one of its strands, letting go of the lock while it blocks. Before that, it
     * rests or closes the strand unless another thread may take a further step of it. */
    void (*step)(struct tow_strand *strand, struct tow_object_thread *thread);

    /* Optional. Without it, a chore is finished once it has halted or its last step has ended. */
    enum tow_chore_phase (*phase)(struct tow_chore *chore);

    /* Optional. Frees what the chore holds, but not the chore. */
    void (*destroy)(struct tow_chore *chore);

    /* Optional. The chore has halted, and all its strands rest. Offers those that must tidy up. */
    void (*tidy)(struct tow_chore *chore);
};

struct tow_chore {
    const struct tow_chore_kind *kind;
    struct tow_object_pool *pool;
    struct tow_strand own;    /* for the steps that reach no object; it is offered at first */
    struct tow_chain strands; /* that are open */
    uint64_t stamp, opened;   /* its place among the chores, and how many strands it has opened */
    struct tow_chain wait;    /* in the pool's `tidying` */
    unsigned threads;         /* that are taking a step of it */
    bool all_begun;           /* a kind without phase() sets this as its last step begins */
    uint64_t moved_at;        /* when a step of it last began or ended */
    uint64_t ends_at;         /* when the op stops waiting for the tidying; 0 before that */

    /* Until the chore halts, the op may be used under the lock, or after tow_chore_enter(). */
    struct tow_op *op;
    atomic_bool halted;
    atomic_uint inside; /* threads that have entered and not left */
};

/* What a backend supplies. The functions block, hold no lock, and give up once the thread's chore
 * has halted. */
struct tow_object_store {
    const char *name, *thread_name;
    const struct tow_chore_kind *reading, *writing;

    /* Makes one ranged GET for tow_object_reading. It succeeds with fewer bytes if the object ends
     * within the range. */
    tow_status (*get)(struct tow_object_thread *thread, struct tow_object_range *range);

    /* Fills in the zeroed `stat` for tow_object_query(). A missing object is no failure. */
    tow_status (*stat)(struct tow_object_thread *thread, const char *key, tow_stat *stat);
};

struct tow_object_pool {
    struct tow_endpoint endpoint;
    struct tow_carrier carrier;
    const struct tow_object_store *store;
    struct tow_task timer;

    /* The backend sets these two, and the client's `ca_bundle` and `proxy`, before the start. */
    uint64_t part_size; /* the most bytes in one GET */
    unsigned connections;
    struct tow_http_client client;

    /* The queue's lock is the pool's lock. The queue sees each op as one slice, which is under way
     * from when the op has a chore until that chore lets it end. */
    struct tow_queue queue;
    struct tow_arbiter arbiter;
    uint64_t last_stamp;
    pthread_cond_t work;
    struct tow_chain ended;   /* ops to complete once the lock is released */
    struct tow_chain tidying; /* chores whose op waits for their tidying, in order of `ends_at` */
    struct tow_object_thread *threads[TOW_OBJECT_GROWTH * TOW_OBJECT_CONNECTIONS_MAX];
    unsigned count, busy; /* all threads, and those that are blocked in a step */
    bool closing;
};

/* Sets up a zeroed pool with no thread. The last reference to its endpoint calls `destroy`. */
void tow_object_pool_init(struct tow_object_pool *pool, const struct tow_object_store *store,
                          struct tow_services *services, void (*destroy)(struct tow_ref *ref));

/* Frees what a stopped pool still holds. Call it from `destroy`. */
void tow_object_pool_destroy(struct tow_object_pool *pool);

/* Starts the first thread. More are started as they are needed. */
tow_status tow_object_pool_start(struct tow_object_pool *pool);

/* Call when no op is left. Gives chores that still tidy up 2 s, and then ends the threads. */
void tow_object_pool_stop(struct tow_object_pool *pool);

/* Takes an op, which gets a chore of this kind. */
void tow_object_pool_submit(struct tow_object_pool *pool, struct tow_op *op,
                            const struct tow_chore_kind *kind);

/* Under the lock. Whether a call of a halted chore may still replace the object. */
bool tow_object_pool_unsettled(const struct tow_object_pool *pool, const char *key);

/* Under the lock. Opens a strand for the object `key`, and offers it. Without memory it fails the
 * chore, and returns false. */
bool tow_strand_open(struct tow_strand *strand, struct tow_chore *chore, const char *key);

/* Under the lock. Lets an open strand's next step be taken. */
void tow_strand_offer(struct tow_strand *strand);

/* Under the lock. The strand has no step to give until it is offered again. */
static inline void tow_strand_rest(struct tow_strand *strand)
{
    tow_turn_withdraw(&strand->turn);
}

/* Under the lock. The strand may then be freed or opened again, even while steps of it run. The
 * pool closes those that are still open when their chore is freed. */
void tow_strand_close(struct tow_strand *strand);

/* Releases the lock before the part of a step that blocks. */
void tow_chore_step_unlock(struct tow_object_thread *thread);

/* Takes the lock again after that part. */
void tow_chore_step_lock(struct tow_object_thread *thread);

/* Without the lock. Keeps the op from ending, so that its memory may be touched, unless the chore
 * has halted: then it returns false. */
bool tow_chore_enter(struct tow_chore *chore);

/* Without the lock. Undoes a tow_chore_enter() that succeeded. */
void tow_chore_leave(struct tow_chore *chore);

/* Under the lock. Fails the whole op with this thread's last error, and halts the chore. */
void tow_chore_fail(struct tow_chore *chore, tow_status status);

/* Under the lock. Wakes the chore's threads, so that they see whether their calls are wanted. */
void tow_chore_interrupt(struct tow_chore *chore);

/* Finds out which objects exist. It blocks; the pool must have been started, and `stats` must be
 * zeroed. */
tow_status tow_object_query(struct tow_object_pool *pool, const char *const *keys, size_t count,
                            tow_stat *stats);
