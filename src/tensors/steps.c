#include "tensors/steps.h"

#include "tensors/checkpoint/shelf.h"
#include "tensors/convert.h"
#include "tensors/huge.h"
#include "tensors/reads.h"

enum {
    LINE = 64
};

void tow_slots_memory_destroy(struct tow_slots_memory *memory)
{
    tow_scope_destroy(memory->scope); /* no peer has its blob, so none can be inside it */
    free(memory->bytes);
    *memory = (struct tow_slots_memory){0};
}

tow_status tow_slots_memory_fit(struct tow_slots_memory *memory, tow_agent *agent, uint64_t half,
                                size_t count)
{
    if (half <= memory->half && count <= memory->count)
        return TOW_OK;
    half = (tow_max(half, memory->half) + LINE - 1) / LINE * LINE;
    count = tow_max(count, memory->count);
    tow_slots_memory_destroy(memory);
    if (posix_memalign((void **)&memory->bytes, LINE, 2 * half * count) != 0)
        return tow_fail_memory();
    /* As an area with a repeat, it is never adopted. */
    tow_area area = {
        TOW_MEM_HOST, {(uintptr_t)memory->bytes, half}, &(tow_repeat){half, 2 * count}, 1};
    tow_status status = tow_scope_create(agent, &area, 1, NULL, NULL, &memory->scope);
    if (status == TOW_OK) {
        memory->half = half;
        memory->count = count;
    }
    return status;
}

/* Goes through a leg's tiles, and gives each its place in either half of the leg's slot. */
struct tiles {
    struct tow_reader left;
    uint64_t starts[2]; /* of the current tile in the slots' memory, by side */
    struct tow_tile tile;
};

static void tiles_begin(struct tiles *tiles, const struct tow_leg *leg,
                        const struct tow_outfit *outfit)
{
    uint64_t half = outfit->slots.half;
    tiles->left = tow_reader_of(leg->tiles.data, leg->tiles.size);
    tiles->starts[TOW_FAR] = 2 * half * (uint64_t)leg->slot;
    tiles->starts[TOW_NEAR] = tiles->starts[TOW_FAR] + half;
    tiles->tile.entry[0] = NULL;
}

static bool tiles_next(struct tiles *tiles)
{
    struct tow_tile *tile = &tiles->tile;
    for (size_t side = 0; tile->entry[0] && side < 2; side++)
        tiles->starts[side] += tow_tile_slot_bytes(tile);
    if (!tiles->left.size)
        return false;
    tow_get(&tiles->left, tile, offsetof(struct tow_tile, axes));
    tow_get(&tiles->left, tile->axes, tile->rank * sizeof(*tile->axes));
    return true;
}

/* Which two places a request of a leg with tiles joins. */
enum hop {
    OURS_AND_PARTY,
    SLOT_AND_PARTY,
    SLOT_AND_OURS
};

static tow_status add_hop(struct tow_row_lists *lists, const struct tiles *tiles, enum hop hop)
{
    struct tow_tile tile;
    memcpy(&tile, &tiles->tile, tow_tile_size(&tiles->tile));
    if (hop != OURS_AND_PARTY) {
        enum tow_tile_side side = hop == SLOT_AND_PARTY ? TOW_FAR : TOW_NEAR;
        tow_tile_take_side(&tile, !side, &tiles->tile, side);
        tow_tile_pack(&tile, TOW_NEAR, tiles->starts[side]);
    }
    tow_tile_sort(&tile, TOW_FAR);
    struct tow_ruling ruling = tow_tile_rule(&tile);
    uint32_t areas[] = {hop == OURS_AND_PARTY ? tile.entry[TOW_NEAR]->area : 0,
                        tile.entry[TOW_FAR]->area};
    return tow_row_lists_add(lists, &tile, &ruling, areas);
}

/* The files of the leg's party, or NULL unless that is a checkpoint. */
static const struct tow_shelf *shelf_of(const struct tow_leg *leg, const struct tow_outfit *outfit)
{
    return leg->kind == TOW_LEG_GATE ? NULL : outfit->order.theirs[leg->party]->shelf;
}

/* Where the span of a checkpoint's leg starts in the slots' memory. */
static uint64_t span_start(const struct tow_leg *leg, const struct tow_slots_memory *slots)
{
    uint64_t start = 2 * slots->half * (uint64_t)leg->slot;
    return start + -((uintptr_t)slots->bytes + start) % TOW_SPAN_UNIT;
}

/* As tow_row_lists_request(), with a checkpoint's file as the far side. If a span is mostly gaps,
 * those are presumably the slices of other ranks, which read it too. */
static tow_status request_read(struct tow_leg *leg, const struct tow_outfit *outfit,
                               const struct tow_row_lists *lists, tow_scope *near, tow_memory type)
{
    bool is_shared =
        tow_leg_converts(leg) && leg->bytes < (leg->span_end - leg->span_begin) / 4 * 3;
    tow_prepared *into = NULL;
    tow_status status = tow_scope_prepare(near, type, lists->at[TOW_NEAR], lists->count, &into);
    if (status == TOW_OK)
        status = tow_shelf_request(shelf_of(leg, outfit), leg->file, lists->at[TOW_FAR],
                                   lists->count, is_shared, into, &leg->request);
    tow_prepared_release(into);
    return status;
}

static tow_status request_span(struct tow_leg *leg, const struct tow_outfit *outfit)
{
    uint64_t length = leg->span_end - leg->span_begin;
    tow_rows rows[2] = {{0, 1, span_start(leg, &outfit->slots), length},
                        {0, 1, leg->span_begin, length}};
    struct tow_row_lists lists = {{&rows[TOW_NEAR], &rows[TOW_FAR]}, 1};
    tow_status status = request_read(leg, outfit, &lists, outfit->slots.scope, TOW_MEM_HOST);
    return status == TOW_OK ? TOW_PENDING : status;
}

static void supply_pages(const struct tow_leg *leg, const struct tow_outfit *outfit)
{
    struct tiles tiles;
    for (tiles_begin(&tiles, leg, outfit); !outfit->order.has_pages && tiles_next(&tiles);) {
        tow_area_info area = {0};
        tow_scope_area(outfit->order.ours->scope, tiles.tile.entry[TOW_NEAR]->area, &area);
        tow_huge_supply(&tiles.tile, area.block);
    }
}

static tow_status request_hop(struct tow_leg *leg, const struct tow_outfit *outfit, enum hop hop)
{
    const struct tow_order *order = &outfit->order;
    leg->is_with_party = hop != SLOT_AND_OURS;
    bool reads_file = leg->is_with_party && shelf_of(leg, outfit);
    if (reads_file)
        supply_pages(leg, outfit);
    if (reads_file && hop == SLOT_AND_PARTY)
        return request_span(leg, outfit);
    struct tow_row_lists lists = {0};
    struct tiles tiles;
    tow_status status = TOW_OK;
    for (tiles_begin(&tiles, leg, outfit); status == TOW_OK && tiles_next(&tiles);)
        status = add_hop(&lists, &tiles, hop);
    tow_scope *scopes[] = {hop == OURS_AND_PARTY ? order->ours->scope : outfit->slots.scope,
                           (leg->is_with_party ? order->theirs[leg->party] : order->ours)->scope};
    tow_memory types[] = {hop == OURS_AND_PARTY ? leg->types[TOW_NEAR] : TOW_MEM_HOST,
                          leg->types[leg->is_with_party ? TOW_FAR : TOW_NEAR]};
    bool reads = leg->is_with_party == (order->direction == TOW_READ);
    if (status == TOW_OK && reads_file)
        status = request_read(leg, outfit, &lists, scopes[TOW_NEAR], types[TOW_NEAR]);
    else if (status == TOW_OK)
        status = tow_row_lists_request(&lists, reads ? TOW_READ : TOW_WRITE, scopes, types,
                                       &leg->request);
    tow_row_lists_destroy(&lists);
    return status == TOW_OK ? TOW_PENDING : status;
}

static char *area_start(const tow_tensors *set, const struct tow_entry *entry)
{
    tow_area_info area = {0};
    tow_scope_area(set->scope, entry->area, &area);
    return tow_pointer(area.block.address);
}

static void convert(const struct tow_leg *leg, const struct tow_outfit *outfit)
{
    struct tiles tiles;
    for (tiles_begin(&tiles, leg, outfit); tiles_next(&tiles);) {
        struct tow_tile *tile = &tiles.tile;
        char *bases[] = {outfit->slots.bytes, outfit->slots.bytes};
        if (shelf_of(leg, outfit))
            tile->start[TOW_FAR] += (int64_t)(span_start(leg, &outfit->slots) - leg->span_begin);
        else
            tow_tile_pack(tile, TOW_FAR, tiles.starts[TOW_FAR]);
        if (leg->kind == TOW_LEG_RELAYED)
            tow_tile_pack(tile, TOW_NEAR, tiles.starts[TOW_NEAR]);
        else
            bases[TOW_NEAR] = area_start(outfit->order.ours, tile->entry[TOW_NEAR]);
        tow_convert(tile, outfit->order.direction == TOW_READ ? TOW_NEAR : TOW_FAR, bases);
    }
}

/* A pull fetches, converts and, if it is relayed, stores. A push does the same backwards. */
static tow_status step_through_slot(struct tow_leg *leg, const struct tow_outfit *outfit)
{
    bool pulls = outfit->order.direction == TOW_READ, relays = leg->kind == TOW_LEG_RELAYED;
    if (tow_leg_step_converts(leg, outfit->order.direction)) {
        convert(leg, outfit);
        return !pulls   ? request_hop(leg, outfit, SLOT_AND_PARTY)
               : relays ? request_hop(leg, outfit, SLOT_AND_OURS)
                        : TOW_OK;
    }
    return leg->steps ? TOW_OK : request_hop(leg, outfit, pulls ? SLOT_AND_PARTY : SLOT_AND_OURS);
}

/* A request with no bytes. The only permitted route may be one between GPUs. */
static tow_status request_nothing(struct tow_leg *leg, const struct tow_order *order)
{
    tow_scope *scopes[] = {order->ours->scope, order->theirs[leg->party]->scope};
    struct tow_fault first = {0};
    for (tow_memory type = TOW_MEM_HOST; !leg->request && type <= TOW_MEM_CUDA; type++)
        tow_fault_keep(&first, tow_row_lists_request(&(struct tow_row_lists){0}, TOW_READ, scopes,
                                                     (tow_memory[]){type, type}, &leg->request));
    return leg->request ? TOW_OK : tow_fault_raise(&first);
}

/* The answer is only yes or no. After a no, it asks about halves until it has found the tensor. */
static tow_status step_question(struct tow_leg *leg, const struct tow_outfit *outfit,
                                tow_status answer)
{
    const struct tow_writer *used = &outfit->used[leg->party];
    const uint32_t *indices = (const uint32_t *)used->data;
    if (!leg->steps) {
        leg->first = 0;
        leg->end = used->size / sizeof(*indices);
    } else if (answer == TOW_OK) {
        leg->first += leg->asked;
    } else if (answer == TOW_ERR_MISMATCH) {
        leg->end = leg->first + leg->asked;
    } else {
        return answer;
    }
    tow_tensors *set = outfit->order.theirs[leg->party];
    bool is_found = leg->steps && leg->end - leg->first == 1;
    if (is_found && indices[leg->first] == TOW_IF_UNPUBLISHED) {
        set->is_published = true;
        return TOW_OK;
    }
    if (is_found)
        return tow_fail_replaced(set->catalog.entries[indices[leg->first]].name,
                                 tow_tensors_owner(set));
    leg->asked = (leg->end - leg->first) / (leg->steps ? 2 : 1);
    tow_status status = request_nothing(leg, &outfit->order);
    if (status == TOW_OK)
        status = tow_request_set_question(leg->request, indices + leg->first,
                                          leg->asked * sizeof(*indices));
    return status == TOW_OK ? TOW_PENDING : status;
}

static tow_status start_note(struct tow_leg *leg, const struct tow_outfit *outfit)
{
    if (shelf_of(leg, outfit)) /* a checkpoint has nobody to tell */
        return TOW_OK;
    tow_status status = request_nothing(leg, &outfit->order);
    if (status == TOW_OK)
        status = tow_request_set_notification(leg->request, outfit->notification.data,
                                              outfit->notification.size);
    return status == TOW_OK ? TOW_PENDING : status;
}

/* It reads one byte of a GPU tensor, if there is any, since that says whose default stream is
 * meant. */
static tow_status start_gate(struct tow_leg *leg, const struct tow_outfit *outfit)
{
    const struct tow_order *order = &outfit->order;
    tow_rows rows[2] = {{0, 1, 0, 1}, {0, 1, 0, 1}};
    struct tow_row_lists lists = {{&rows[TOW_NEAR], &rows[TOW_FAR]}};
    for (uint32_t i = 0; !lists.count && i < order->root_count; i++) {
        const struct tow_entry *entry = tow_order_entry(order, order->roots[i]);
        rows[TOW_FAR].area = entry->area;
        lists.count = lists.blocks = entry->type == TOW_MEM_CUDA;
    }
    tow_status status = tow_row_lists_request(
        &lists, TOW_READ, (tow_scope *[]){outfit->slots.scope, order->ours->scope},
        (tow_memory[]){TOW_MEM_HOST, lists.count ? TOW_MEM_CUDA : TOW_MEM_HOST}, &leg->request);
    return status == TOW_OK ? TOW_PENDING : status;
}

static tow_status step(struct tow_leg *leg, const struct tow_outfit *outfit)
{
    tow_status status = leg->steps ? tow_request_status(leg->request) : TOW_OK;
    if (tow_leg_has_tiles(leg) || leg->kind == TOW_LEG_GATE) {
        tow_request_release(leg->request);
        leg->request = NULL;
    }
    leg->is_with_party = leg->steps ? leg->is_with_party : leg->kind != TOW_LEG_GATE;
    if (leg->kind == TOW_LEG_QUESTION)
        return step_question(leg, outfit, status);
    if (leg->steps == 1 && shelf_of(leg, outfit))
        status = tow_shelf_confirm(shelf_of(leg, outfit), leg->file, status);
    if (status != TOW_OK)
        return status;
    if (tow_leg_converts(leg))
        return step_through_slot(leg, outfit);
    if (leg->steps)
        return TOW_OK;
    if (leg->kind == TOW_LEG_PREPARED)
        return leg->refusal ? tow_fault_raise(leg->refusal) : TOW_PENDING;
    if (leg->kind == TOW_LEG_DEEP)
        return request_hop(leg, outfit, OURS_AND_PARTY);
    return (leg->kind == TOW_LEG_NOTE ? start_note : start_gate)(leg, outfit);
}

tow_status tow_leg_step(struct tow_leg *leg, const struct tow_outfit *outfit)
{
    tow_status status = step(leg, outfit);
    leg->steps++;
    if (status == TOW_PENDING) {
        tow_status set = tow_request_set_priority(leg->request, outfit->priority);
        status = set == TOW_OK ? TOW_PENDING : set;
    }
    return status;
}
