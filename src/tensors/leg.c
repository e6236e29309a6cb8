#include "tensors/leg.h"

struct tow_leg *tow_legs_add(struct tow_legs *legs, enum tow_leg_kind kind, uint32_t party)
{
    if (!tow_grow(&legs->at, &legs->capacity, legs->count + 1, sizeof(struct tow_leg *)))
        return NULL;
    struct tow_leg *leg = malloc(sizeof(*leg));
    if (!leg)
        return NULL;
    *leg = (struct tow_leg){.kind = kind, .party = party, .slot = -1};
    tow_chain_init(&leg->node);
    return legs->at[legs->count++] = leg;
}

void tow_legs_cut(struct tow_legs *legs, size_t count)
{
    while (legs->count > count) {
        struct tow_leg *leg = legs->at[--legs->count];
        tow_request_release(leg->request);
        free(leg->roots);
        free(leg->tiles.data);
        free(leg->refusal);
        free(leg);
    }
}

void tow_legs_destroy(struct tow_legs *legs)
{
    tow_legs_cut(legs, 0);
    free(legs->at);
    *legs = (struct tow_legs){0};
}
