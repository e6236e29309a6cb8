/* Named tensors, moved between any two shardings. Each side describes its own shards, and a
 * transfer works out which bytes come from where. Every call is thread-safe, but none may overlap
 * the one that frees its handle. docs/tensors.md is the guide. */
#ifndef TOWLINE_TENSORS_H
#define TOWLINE_TENSORS_H

#include "towline/agent.h"

/* A set of tensors: the agent's own, or a peer's that have been attached. */
typedef struct tow_tensors tow_tensors;

/* The plan for moving one set's tensors from or to other sets. It is posted any number of times. */
typedef struct tow_transfer tow_transfer;

#define TOW_RANK_MAX 16            /* dimensions of a tensor */
#define TOW_TENSORS_MAX (1u << 20) /* tensors in a set */
#define TOW_SETS_MAX 4096          /* peers' sets in a transfer */

typedef struct tow_tensor {
    const char *name; /* at most TOW_NAME_MAX bytes, and unique in its set */

    /* Any text, which only has to be the same on both sides. Python gives torch's and NumPy's
     * names. "float32", "bfloat16" and "float16" can be cast to each other. */
    const char *dtype;
    size_t item_size;

    tow_memory type; /* TOW_MEM_HOST or TOW_MEM_CUDA */
    uint64_t device;
    const void *data; /* the element whose indices are all 0 */
    bool read_only;

    size_t rank;
    const uint64_t *shape;
    const int64_t *strides; /* in bytes, and of any sign; NULL if it is contiguous in C's order */

    /* For a shard: the shape of the whole tensor, and the indices there of this one's first
     * element. Both are NULL if it is whole. */
    const uint64_t *global_shape, *offset;
} tow_tensor;

/* Whether the application has given tensor number `index` other memory since the set was created.
 * It runs on any thread, and must neither block nor call Towline. */
typedef bool (*tow_is_replaced)(void *arg, size_t index);

typedef struct tow_tensors_options {
    size_t size; /* set to sizeof(tow_tensors_options) */
    bool adopt;  /* as TOW_REGISTER_ADOPT, for the tensors whose bytes have no gaps */

    /* Optional. It is asked before each post that uses the tensor, here or at a peer, which then
     * fails with TOW_ERR_NOT_REGISTERED, and before each publish. That costs a peer's push one more
     * exchange, as each pull has anyway. */
    tow_is_replaced is_replaced;
    void *arg;
} tow_tensors_options;

/* Registers the tensors, all or none, and copies their descriptions. Tensors may share memory, and
 * those that are the same view of it count as tied. `options` may be NULL. */
TOW_API tow_status tow_tensors_create(tow_agent *agent, const tow_tensor *tensors, size_t count,
                                      const tow_tensors_options *options, tow_tensors **set);

enum {
    TOW_SHARE_WRITABLE = 1 << 0, /* holders may push too */
};

/* Makes a blob that lets its holders pull these tensors, and reach no other memory. */
TOW_API tow_status tow_tensors_share(tow_tensors *set, unsigned flags, tow_bytes *blob);

/* Loads the blob's agent as a peer, and gives a handle on its tensors. It sends nothing. */
TOW_API tow_status tow_tensors_attach(tow_agent *agent, const void *blob, size_t size,
                                      tow_tensors **set);

/* The name of the agent that has the tensors. Valid as long as the handle. */
TOW_API const char *tow_tensors_owner(const tow_tensors *set);

/* Describes tensor number `index`, with pointers that are valid as long as the handle. `data` is an
 * address of the owner's. TOW_ERR_NOT_FOUND past the last one. */
TOW_API tow_status tow_tensors_get(const tow_tensors *set, size_t index, tow_tensor *tensor);

/* Cancels the set's running transfers and deregisters it. On success nobody touches its memory
 * again. It blocks and fails as tow_deregister() does, and may be repeated. Close the set, and not
 * only its agent, before freeing the memory. It does nothing for an attached set. */
TOW_API tow_status tow_tensors_close(tow_tensors *set);

/* Closes the set and gives up the handle, which may outlive the agent. The set's transfers may be
 * released later, and those that use an attached set keep working. */
TOW_API tow_status tow_tensors_destroy(tow_tensors *set);

/* Pairs index ours[i] of our tensors with index theirs[i] of the peers', along one dimension. The
 * indices are into the whole tensors, whose sizes in that dimension may then differ. */
typedef struct tow_pages_choice {
    int dimension; /* a negative one counts from the last */
    const uint32_t *ours, *theirs;
    size_t count;
} tow_pages_choice;

/* Whether a pull from published sets (towline/versions.h) moves only what has changed. */
typedef enum tow_deltas {
    TOW_DELTAS_AUTO = 0,   /* unless the route is so fast that a whole copy takes less time */
    TOW_DELTAS_ALWAYS = 1, /* on any route. Whole copies are then checked by hashes too */
    TOW_DELTAS_NEVER = 2,
} tow_deltas;

typedef struct tow_transfer_options {
    size_t size; /* set to sizeof(tow_transfer_options) */

    /* NULL for all of our tensors. Each is a tensor's name, or a layer's: "layers.3" stands for
     * every name that starts with "layers.3.". */
    const char *const *names;
    size_t name_count;

    const tow_pages_choice *pages; /* NULL for whole tensors */
    bool cast;                     /* converts between dtypes that differ, rounding to even */

    /* For a pull from published sets. */
    tow_deltas deltas;
    bool no_relay; /* other readers of the same sets neither serve ours nor get to read it */
} tow_transfer_options;

/* Plans a pull, with TOW_READ, or a push, with TOW_WRITE. A pull fills each element of `ours` from
 * one of the sets that hold it, and a push writes each to all that hold it. `options` may be NULL.
 *
 * A failure names the tensor: TOW_ERR_NOT_FOUND if no set has it, and TOW_ERR_MISMATCH if the sets
 * leave a gap in it or give it another shape or dtype. */
TOW_API tow_status tow_transfer_create(tow_direction direction, tow_tensors *ours,
                                       tow_tensors *const *theirs, size_t count,
                                       const tow_transfer_options *options,
                                       tow_transfer **transfer);

/* Sets the notification that each later post delivers to the owner of each set, once all bytes have
 * moved; NULL removes it. A pull passes over an owner that has gone, until it has read from that
 * owner again. TOW_ERR_ACTIVE while it runs. */
TOW_API tow_status tow_transfer_set_notification(tow_transfer *transfer, const void *data,
                                                 size_t size);

/* Sets the priority of later posts. TOW_ERR_ACTIVE while it runs. */
TOW_API tow_status tow_transfer_set_priority(tow_transfer *transfer, tow_priority priority);

/* Starts the transfer, which then needs no caller. Tensors move in the order of their set. It fails
 * only if it cannot start, and otherwise returns TOW_OK or TOW_PENDING. */
TOW_API tow_status tow_transfer_post(tow_transfer *transfer);

/* The same, but nothing moves until the work that is now on `stream` has ended, as in
 * tow_request_post_after(). */
TOW_API tow_status tow_transfer_post_after(tow_transfer *transfer, void *stream);

/* Waits until every byte of the tensor or layer `name` is in place, and gives TOW_OK even if the
 * transfer has failed since. With NULL it waits for the whole transfer. TOW_PENDING if `timeout_ms`
 * runs out first; with 0 it only looks. After a failure, tensors that have not arrived hold
 * unspecified bytes, and nothing touches ours again. The agent's descriptor turns readable when
 * tensors arrive and when the transfer ends. */
TOW_API tow_status tow_transfer_wait(tow_transfer *transfer, const char *name, int timeout_ms);

/* Ends a running transfer with TOW_ERR_CANCELED, unless it finishes first. It never waits for a
 * peer, and on return nothing touches our tensors. */
TOW_API tow_status tow_transfer_cancel(tow_transfer *transfer);

typedef struct tow_transfer_state {
    size_t size;          /* set to sizeof(tow_transfer_state) before the call */
    uint64_t bytes;       /* in the transfer, counted in the peers' dtypes */
    uint64_t moved_bytes; /* by the last post. It falls back if a replica has to step in */
    size_t tensors, arrived;
    bool running;
} tow_transfer_state;

/* Says how far the last post has come. */
TOW_API tow_status tow_transfer_progress(tow_transfer *transfer, tow_transfer_state *state);

typedef struct tow_transfer_part {
    size_t size;          /* set to sizeof(tow_transfer_part) before the call */
    uint64_t bytes;       /* that the plan moves from or to this set */
    uint64_t moved_bytes; /* by the last post, in pieces that are whole */
    const char *route;    /* of the last such piece, or "none"; static */
    bool lost;            /* it has failed in the last post */
} tow_transfer_part;

/* Describes the part of set number `index` in the transfer. TOW_ERR_NOT_FOUND past the last one. */
TOW_API tow_status tow_transfer_explain(tow_transfer *transfer, size_t index,
                                        tow_transfer_part *part);

/* Cancels the transfer and gives up the handle. A failure that no call has returned is logged. */
TOW_API void tow_transfer_release(tow_transfer *transfer);

#endif
