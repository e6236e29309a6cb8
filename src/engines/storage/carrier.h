/* What the carriers of the routes `file` and `cufile` share.
 *
 * An op waits in the queue only until it is admitted, which splits it into a part for each file.
 * The queue then sees it as one slice under way, and the arbiter orders the parts. A part moves its
 * bytes, and then syncs its file if they must be durable. The op ends with its last part. In an op,
 * `stamp` is when it began, and `state` is its admission, or NULL.
 *
 * "The lock" is the queue's lock, which also guards the backend's own state. Unless it says
 * otherwise, each function runs under it, and moves the ops that end to `ended`. */
#pragma once

#include "engines/storage/arbiter.h"
#include "engines/storage/open_file.h"
#include "engines/storage/split.h"
#include "schedule/queue.h"

#define TOW_FILE_TYPES (1u << TOW_MEM_FILE | 1u << TOW_MEM_BLOCK)

enum {
    TOW_CUT_PAIRS_MAX = 1024, /* that one cut looks at, which bounds how long it holds the lock */
    TOW_POST_PARTS_MAX = 16   /* the most parts of an op that a post admits itself */
};

struct tow_admission {
    struct tow_chain node; /* among the carrier's admissions */
    struct tow_op *op;
    struct tow_split split; /* its parts are struct tow_file_part */
    uint32_t parts_left;
    bool is_stocked; /* its memory is from the carrier's stock */
    bool halted;     /* its parts start nothing more */
};

/* A turn of a part: its own, or that of a detour. */
struct tow_file_turn {
    struct tow_turn turn;
    struct tow_file_part *part;
};

struct tow_file_part {
    struct tow_part cut;
    struct tow_file_turn own; /* for its next cut or, once `cut.stretch` is NULL, for its sync */
    struct tow_admission *admission;
    struct tow_tenant *tenant; /* NULL once it has ended */
    struct tow_chain detours;
    unsigned detour_count;
    uint32_t detours_begun;

    /* It is not cut further while it has more detours than this. That starts at 0 and grows as they
     * are served, so the many parts that wait for a slow kind of slot hold one slice each. */
    unsigned lead;

    unsigned under_way; /* slices and syncs */
    bool owes_sync;
    bool
        is_unaligned; /* for the route `file`: so was its last slice, and the next is taken to be */
    uint64_t moved_at;
};

/* A slice that has been cut, and waits for another kind of slot than its part does. */
struct tow_detour {
    struct tow_file_turn turn;
    struct tow_chain node;
};

struct tow_file_carrier;

/* What a backend supplies. All but make_order() run under the lock. */
struct tow_file_carrier_ops {
    struct tow_carrier_ops carrier;

    /* The kind of slot that the part's own turn needs. */
    unsigned (*kind_of)(struct tow_file_carrier *self, const struct tow_file_part *part);

    /* Whether the op must sync this file of its own. */
    bool (*needs_sync)(const struct tow_op *op, const struct tow_file *file);

    /* Calls threads for whatever may start now. `has_new_stalls` is from the arbiter. */
    void (*call_threads)(struct tow_file_carrier *self, bool has_new_stalls);

    /* Optional. Whether the op's pairs should move in another order, and that order, from malloc.
     * make_order() may give NULL. */
    bool (*order_pays)(const struct tow_op *op);
    uint32_t *(*make_order)(const struct tow_plan *plan);

    /* For a backend that has detours. Frees one whose op has been halted. */
    void (*drop_detour)(struct tow_file_carrier *self, struct tow_detour *detour);
};

/* The first member of a backend's instance. Only the agent itself connects to storage, so the
 * instance is also the only endpoint, and is freed with the endpoint's last reference. */
struct tow_file_carrier {
    struct tow_carrier carrier;
    const struct tow_file_carrier_ops *ops;
    struct tow_endpoint endpoint;
    struct tow_queue queue;
    struct tow_arbiter arbiter;
    struct tow_chain admissions;
    struct tow_stock spare_admissions;
    unsigned splitting, splitting_most; /* threads that split an op without the lock */
    uint64_t admitted_at, last_stamp;
};

static inline struct tow_file_turn *tow_file_turn_of(struct tow_turn *turn)
{
    return TOW_CONTAINER(turn, struct tow_file_turn, turn);
}

static inline struct tow_file *tow_part_file(const struct tow_file_part *part)
{
    return tow_file_of(part->cut.region);
}

/* Without the lock. Allocates a zeroed instance of `size` bytes and sets up its first member, all
 * but the arbiter's rules. NULL without memory. */
void *tow_file_carrier_create(size_t size, const struct tow_file_carrier_ops *ops,
                              struct tow_services *services);

/* Without the lock. Serves as connect() in struct tow_backend. */
tow_status tow_file_carrier_connect(void *instance, const struct tow_identity *peer,
                                    struct tow_reader address, struct tow_endpoint **endpoint);

/* Without the lock. Serves as attach() in struct tow_route. */
tow_status tow_file_carrier_attach(struct tow_endpoint *endpoint, struct tow_path *path);

/* Without the lock. Serves as stop() in struct tow_carrier_ops. Slices that the kernel or cuFile
 * has are left to finish, since only then is their memory free. */
void tow_file_carrier_stop(struct tow_carrier *carrier, struct tow_op *op);

/* Without the lock. Serves as moved_at() in struct tow_carrier_ops. It counts the op's own slices
 * and those that it waits behind, but no other traffic. */
uint64_t tow_file_carrier_moved_at(struct tow_carrier *carrier, const struct tow_op *op);

/* Puts by the memory that the next posts need. */
void tow_file_carrier_restock(struct tow_file_carrier *self);

/* For a post: stamps an op and adds it to the queue. It also admits the op, if that is quick and
 * needs no allocation. */
void tow_file_carrier_add(struct tow_file_carrier *self, struct tow_op *op,
                          struct tow_chain *ended);

/* The op that a thread should admit now, or NULL. */
struct tow_op *tow_file_carrier_next_to_admit(const struct tow_file_carrier *self);

/* Admits that op. It releases the lock meanwhile, unless the op is small or has one file. */
void tow_file_carrier_admit(struct tow_file_carrier *self, struct tow_op *op,
                            struct tow_chain *ended);

/* Completes the ops in `ended`, if there are any, without the lock meanwhile. */
void tow_file_carrier_complete(struct tow_file_carrier *self, struct tow_chain *ended);

/* For an op that has failed as a whole: starts nothing more of it. The admission may be freed. */
void tow_admission_halt(struct tow_file_carrier *self, struct tow_admission *admission,
                        struct tow_chain *ended);

/* Serves the part's own turn: a slice has been cut at its cursor, or its sync begins. */
void tow_part_issue(struct tow_file_carrier *self, struct tow_file_part *part);

/* A slice or a sync is over. Give its slot back and record its failure in the op first. The part
 * may be freed. */
void tow_part_return(struct tow_file_carrier *self, struct tow_file_part *part,
                     struct tow_chain *ended);

/* In place of tow_part_return(), for a slice that has to go on in a slot of `kind`. The op must not
 * have been halted. */
void tow_detour_begin(struct tow_file_carrier *self, struct tow_file_part *part,
                      struct tow_detour *detour, unsigned kind);

/* Serves a detour's turn, so that its slice is under way again. */
void tow_detour_end(struct tow_file_carrier *self, struct tow_detour *detour);

/* Fails the pairs that have a share in the last `rest` bytes of a slice of `part`, with `status`
 * and this thread's last error. */
void tow_part_fail_rest(const struct tow_file_part *part, const struct tow_slice *slice,
                        uint64_t rest, tow_status status);
