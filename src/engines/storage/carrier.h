/* What the carriers of the routes `file` and `cufile` share.
 *
 * An op goes through the queue in rounds. The data round moves its bytes. If they must be durable,
 * a sync round follows, which syncs each of the op's files once. In an op, `stamp` is when it
 * began. `waiting` is set in the sync round, and `state` then has a flag for each file that has had
 * its turn. Before the sync round, `state` belongs to the backend.
 *
 * "The lock" is the queue's lock, which also guards the backend's own state. */
#pragma once

#include "engines/storage/open_file.h"
#include "schedule/queue.h"

#define TOW_FILE_TYPES (1u << TOW_MEM_FILE | 1u << TOW_MEM_BLOCK)

enum {
    TOW_CUT_PAIRS_MAX = 1024 /* that one cut looks at, which bounds how long it holds the lock */
};

/* The first member of a backend's instance. Only the agent itself connects to storage, so the
 * instance is also the only endpoint, and is freed with the endpoint's last reference. */
struct tow_file_carrier {
    struct tow_carrier carrier;
    struct tow_endpoint endpoint;
    struct tow_queue queue;
    _Atomic uint64_t moved_at; /* when a slice of any op last came back */
    uint64_t last_stamp;

    /* Optional, and called under the lock when `op` is stopped. Returns the op's slices that have
     * been cut but not started. */
    void (*recall)(struct tow_file_carrier *self, struct tow_op *op, struct tow_chain *ended);
};

/* Allocates a zeroed instance of `size` bytes and sets up its first member. NULL without memory. */
void *tow_file_carrier_create(size_t size, const struct tow_carrier_ops *ops);

/* Serves as connect() in struct tow_backend. */
tow_status tow_file_carrier_connect(void *instance, const struct tow_identity *peer,
                                    struct tow_reader address, struct tow_endpoint **endpoint);

/* Serves as attach() in struct tow_route. */
tow_status tow_file_carrier_attach(struct tow_endpoint *endpoint, struct tow_path *path);

/* Serves as stop() in struct tow_carrier_ops. Slices that the kernel or cuFile has are left to
 * finish, since only then is their memory free. */
void tow_file_carrier_stop(struct tow_carrier *carrier, struct tow_op *op);

/* Serves as moved_at() in struct tow_carrier_ops. */
uint64_t tow_file_carrier_moved_at(struct tow_carrier *carrier, const struct tow_op *op);

/* Under the lock: stamps an op and adds it to the queue. Returns false if the op has no blocks or
 * has failed already; the caller then completes it. */
bool tow_file_carrier_add(struct tow_file_carrier *self, struct tow_op *op);

/* Under the lock: completes the ops in `ended`, if there are any, without the lock meanwhile. */
void tow_file_carrier_complete(struct tow_file_carrier *self, struct tow_chain *ended);

/* Ends a backend's another_round(). After the data round, it starts the sync round if that is
 * `needed` and the op has not failed whole; `state` must then own no memory. After the sync round,
 * it frees the flags. Returns whether the op goes on. */
bool tow_sync_round_follows(struct tow_op *op, bool needed);

/* In the sync round: advances the op's cursor and returns the next file to sync. Returns NULL if
 * the pairs that it looked at name no new file. */
struct tow_file *tow_sync_round_next(struct tow_op *op);

/* Under the lock: fails the pairs that have a part in the last `rest` bytes of `slice`, with
 * `status` and this thread's last error. `order` gives the pair at each position, or is NULL. */
void tow_op_fail_rest(struct tow_op *op, const struct tow_slice *slice, uint64_t rest,
                      const uint32_t *order, tow_status status);
