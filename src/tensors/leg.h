/* A leg is the part of a transfer that has one request under way at a time. */
#pragma once

#include "tensors/order.h"
#include "tensors/tile.h"

/* The most that a leg with tiles moves to or from a peer. A stage of this size stays in a core's
 * cache. The legs of a checkpoint are larger; see reads.h. */
#define TOW_LEG_BYTES TOW_MIB

enum tow_leg_kind {
    TOW_LEG_PREPARED, /* its request is made with the plan */

    /* The next three keep tiles, and make their requests when their turn comes. */
    TOW_LEG_DEEP,    /* its tiles have too many levels of strides to be kept as rows */
    TOW_LEG_STAGED,  /* the party's elements are packed in a slot, and converted from or to ours */
    TOW_LEG_RELAYED, /* likewise, but our elements are packed too, as the CPU cannot touch them */
    TOW_DATA_LEG_KINDS,

    TOW_LEG_GATE = TOW_DATA_LEG_KINDS, /* waits for a caller's CUDA stream */
    TOW_LEG_QUESTION,                  /* asks the party whether any tensor has been replaced */
    TOW_LEG_NOTE                       /* delivers the notification */
};

struct tow_leg {
    enum tow_leg_kind kind;
    uint32_t party;
    tow_memory types[2]; /* of ours, and of the party's */
    uint64_t bytes;      /* in the party's dtypes */
    uint64_t slot_bytes; /* that its tiles take when packed, in the wider dtype */
    uint32_t *roots;     /* of our tensors that it has a part of, in order */
    size_t root_count, root_capacity;
    struct tow_writer tiles; /* each with its tow_tile_size() */
    tow_request *request;
    struct tow_fault *refusal; /* why a prepared leg has no request; from malloc */

    /* If the party is a checkpoint: the file that it reads, and between which offsets. */
    uint32_t file;
    uint64_t span_begin, span_end;

    /* Belongs to steps.c. */
    unsigned steps;           /* that it has taken in this post */
    bool is_with_party;       /* the current request is to the party, and not within this process */
    size_t first, asked, end; /* of a question: the tensors that are in doubt, and how many of
                                 those it has just asked about */

    /* Belongs to run.c. */
    tow_transfer *transfer;
    struct tow_chain node;
    unsigned holds; /* the request's end, and each thread that is inside a call on it */
    tow_status outcome;
    const char *route;
    int slot; /* -1 for none */
};

static inline bool tow_leg_has_data(const struct tow_leg *leg)
{
    return leg->kind < TOW_DATA_LEG_KINDS;
}

static inline bool tow_leg_has_tiles(const struct tow_leg *leg)
{
    return tow_leg_has_data(leg) && leg->kind != TOW_LEG_PREPARED;
}

static inline bool tow_leg_converts(const struct tow_leg *leg)
{
    return leg->kind == TOW_LEG_STAGED || leg->kind == TOW_LEG_RELAYED;
}

/* The room that a tile takes in a slot, for either side. */
static inline uint64_t tow_tile_slot_bytes(const struct tow_tile *tile)
{
    uint64_t item = tow_max(tile->entry[0]->item_size, tile->entry[1]->item_size);
    return (tow_tile_elements(tile) * item + 15) & ~UINT64_C(15);
}

/* Legs in the order in which they start. Starts zeroed. */
struct tow_legs {
    struct tow_leg **at;
    size_t count, capacity;
};

/* Appends a leg that has nothing to move yet, or returns NULL. */
struct tow_leg *tow_legs_add(struct tow_legs *legs, enum tow_leg_kind kind, uint32_t party);

/* Frees the legs from number `count` on. None may be running. */
void tow_legs_cut(struct tow_legs *legs, size_t count);

void tow_legs_destroy(struct tow_legs *legs);
