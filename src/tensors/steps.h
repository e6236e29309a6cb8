/* What each kind of leg does, one request after another. No lock is held here, and one thread at a
 * time takes a leg's steps. */
#pragma once

#include "tensors/leg.h"

enum {
    TOW_SLOTS_MAX = 16
};

/* Host memory in which legs pack elements. Each slot has two halves: one for the party's elements,
 * and one for ours. Starts zeroed. */
struct tow_slots_memory {
    char *bytes;
    tow_scope *scope;
    uint64_t half; /* in bytes */
    size_t count;
};

/* Makes sure of `count` slots whose halves have at least `half` bytes. None may be in use. */
tow_status tow_slots_memory_fit(struct tow_slots_memory *memory, tow_agent *agent, uint64_t half,
                                size_t count);

void tow_slots_memory_destroy(struct tow_slots_memory *memory);

/* What the legs of a transfer work with. It does not change while any of them runs. */
struct tow_outfit {
    struct tow_order order;
    struct tow_slots_memory slots;
    struct tow_writer *used; /* as in struct tow_brief */
    tow_bytes notification;  /* `data` is NULL for none */
    tow_priority priority;
};

/* Takes a leg's next step, at its start or once its request has ended. TOW_PENDING means that the
 * caller is to post `leg->request`. Anything else is the leg's outcome. */
tow_status tow_leg_step(struct tow_leg *leg, const struct tow_outfit *outfit);

/* Whether the leg is done as soon as its current request is, with no further step. */
static inline bool tow_leg_ends_with_request(const struct tow_leg *leg)
{
    return leg->kind == TOW_LEG_PREPARED || leg->kind == TOW_LEG_NOTE ||
           (leg->kind == TOW_LEG_QUESTION && leg->steps == 1);
}

static inline bool tow_leg_step_converts(const struct tow_leg *leg, tow_direction direction)
{
    unsigned converting = direction == TOW_READ || leg->kind == TOW_LEG_RELAYED;
    return tow_leg_converts(leg) && leg->steps == converting;
}

/* Whether the leg's next step takes a while: it copies elements, or it supplies the pages that a
 * checkpoint is read into. */
static inline bool tow_leg_step_is_long(const struct tow_leg *leg, tow_direction direction)
{
    return tow_leg_step_converts(leg, direction) ||
           (!leg->steps && tow_is_storage(leg->types[TOW_FAR]));
}
