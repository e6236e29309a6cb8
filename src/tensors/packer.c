#include "tensors/packer.h"

#include "tensors/reads.h"

/* Small tensors share a prepared leg up to this size, and so arrive together. */
#define SHARED_BYTES (4 * TOW_MIB)
#define BLOCKS_MAX (TOW_BLOCKS_MAX / 2)

enum {
    SHORT_ROW = 64, /* bytes; below this, a copy through a slot is worth it to lengthen the rows */
    TILE_RUNS_MAX = 8, /* in a prepared leg */
    LEG_RUNS_MAX = 1024
};

/* The open leg of one sort. */
struct tow_bin {
    struct tow_bin *next;
    enum tow_leg_kind kind;
    tow_memory types[2];
    struct tow_leg *leg; /* NULL between two */
    struct tow_row_lists lists;
};

tow_status tow_packer_begin(struct tow_packer *packer, const struct tow_order *order,
                            struct tow_legs *legs)
{
    *packer = (struct tow_packer){order, legs,
                                  calloc((size_t)order->party_count + 1, sizeof(struct tow_bin *))};
    return packer->bins ? TOW_OK : tow_fail_memory();
}

/* If the request cannot be made for the party's sake, a replica may yet step in. */
static tow_status close_leg(const struct tow_order *order, struct tow_bin *bin)
{
    struct tow_leg *leg = bin->leg;
    bin->leg = NULL;
    if (!leg || leg->kind != TOW_LEG_PREPARED)
        return leg && leg->tiles.failed ? tow_fail_memory() : TOW_OK;
    tow_scope *scopes[] = {order->ours->scope, order->theirs[leg->party]->scope};
    tow_status status =
        tow_row_lists_request(&bin->lists, order->direction, scopes, leg->types, &leg->request);
    if (status != TOW_ERR_NO_ROUTE && status != TOW_ERR_NOT_FOUND)
        return status;
    if (!(leg->refusal = malloc(sizeof(*leg->refusal))))
        return tow_fail_memory();
    *leg->refusal = tow_fault_of(status);
    return TOW_OK;
}

static struct tow_bin *bin_for(struct tow_packer *packer, uint32_t party, enum tow_leg_kind kind,
                               const struct tow_tile *tile)
{
    tow_memory near = tile->entry[TOW_NEAR]->type, far = tile->entry[TOW_FAR]->type;
    struct tow_bin **place = &packer->bins[party];
    while (*place && ((*place)->kind != kind || (*place)->types[TOW_NEAR] != near ||
                      (*place)->types[TOW_FAR] != far))
        place = &(*place)->next;
    if (!*place && (*place = malloc(sizeof(**place))))
        **place = (struct tow_bin){.kind = kind, .types = {near, far}};
    return *place;
}

static bool ends_with(const struct tow_leg *leg, uint32_t root)
{
    return leg->root_count && leg->roots[leg->root_count - 1] == root;
}

/* Counts a tile in the bin's leg. If that is `full`, or there is none, it opens another first. */
static tow_status count_in(struct tow_packer *packer, struct tow_bin *bin, bool full,
                           uint32_t party, uint32_t root, uint64_t bytes)
{
    tow_status status = full ? close_leg(packer->order, bin) : TOW_OK;
    if (status != TOW_OK)
        return status;
    if (!bin->leg && (bin->leg = tow_legs_add(packer->legs, bin->kind, party)))
        memcpy(bin->leg->types, bin->types, sizeof(bin->types));
    struct tow_leg *leg = bin->leg;
    if (!leg)
        return tow_fail_memory();
    leg->bytes += bytes;
    if (ends_with(leg, root))
        return TOW_OK;
    if (leg->root_count == leg->root_capacity &&
        !tow_grow(&leg->roots, &leg->root_capacity, leg->root_count + 1, sizeof(*leg->roots)))
        return tow_fail_memory();
    leg->roots[leg->root_count++] = root;
    return TOW_OK;
}

static tow_status add_rows(struct tow_packer *packer, struct tow_bin *bin, uint32_t party,
                           uint32_t root, const struct tow_tile *tile,
                           const struct tow_ruling *ruling)
{
    uint64_t blocks = ruling->runs * ruling->run.count, bytes = blocks * ruling->length;
    const struct tow_leg *leg = bin->leg;
    bool full =
        leg && (bin->lists.count >= LEG_RUNS_MAX || bin->lists.blocks + blocks > BLOCKS_MAX ||
                (leg->bytes + bytes > SHARED_BYTES && !ends_with(leg, root)));
    tow_status status = count_in(packer, bin, full, party, root, bytes);
    uint32_t areas[] = {tile->entry[TOW_NEAR]->area, tile->entry[TOW_FAR]->area};
    return status == TOW_OK ? tow_row_lists_add(&bin->lists, tile, ruling, areas) : status;
}

static tow_status add_whole(struct tow_packer *packer, struct tow_bin *bin, uint32_t party,
                            uint32_t root, const struct tow_tile *tile)
{
    uint64_t room = tow_tile_slot_bytes(tile);
    tow_status status =
        count_in(packer, bin, bin->leg && bin->leg->slot_bytes + room > TOW_LEG_BYTES, party, root,
                 tow_tile_elements(tile) * tile->entry[TOW_FAR]->item_size);
    if (status == TOW_OK) {
        struct tow_writer *tiles = &bin->leg->tiles;
        bin->leg->slot_bytes += room;
        tow_put(tiles, tile, tow_tile_size(tile));
        __builtin_prefetch(tow_pointer((uintptr_t)tiles->data + tiles->size + 64), 1);
        __builtin_prefetch(tow_pointer((uintptr_t)tiles->data + tiles->size + 128), 1);
    }
    return status;
}

/* Cuts a tile into parts that each fit a leg. Its outer axes are taken one index at a time, and the
 * next in steps. */
static tow_status add_in_parts(struct tow_packer *packer, struct tow_bin *bin, uint32_t party,
                               uint32_t root, const struct tow_tile *tile)
{
    if (!tile->rank || tow_tile_slot_bytes(tile) <= TOW_LEG_BYTES)
        return add_whole(packer, bin, party, root, tile);
    uint64_t inner = tow_max(tile->entry[0]->item_size, tile->entry[1]->item_size);
    size_t cut = tile->rank - 1;
    for (; cut && inner * tile->axes[cut].count <= TOW_LEG_BYTES; cut--)
        inner *= tile->axes[cut].count;
    const struct tow_axis *axis = &tile->axes[cut];
    struct tow_tile part = {{tile->entry[0], tile->entry[1]}, .rank = tile->rank - cut};
    memcpy(part.axes, axis, part.rank * sizeof(*axis));

    tow_status status = TOW_OK;
    uint64_t index[TOW_RANK_MAX] = {0};
    int64_t offsets[2] = {tile->start[0], tile->start[1]};
    do {
        for (uint64_t at = 0; status == TOW_OK && at < axis->count; at += part.axes->count) {
            part.axes->count = tow_min(axis->count - at, TOW_LEG_BYTES / inner);
            part.start[0] = offsets[0] + (int64_t)at * axis->stride[0];
            part.start[1] = offsets[1] + (int64_t)at * axis->stride[1];
            status = add_whole(packer, bin, party, root, &part);
        }
    } while (status == TOW_OK && tow_tile_step(tile, ~0u << cut, index, offsets));
    return status;
}

/* Whether a sorted tile is better moved through a slot, or can only be. Short rows gain from that
 * unless our side has no gaps between them already. */
static bool needs_slot(const struct tow_tile *tile, const struct tow_ruling *ruling)
{
    for (size_t i = 0; i < tile->rank; i++) {
        if (tile->axes[i].stride[TOW_NEAR] < 0)
            return true;
    }
    return ruling->length < SHORT_ROW && ruling->run.count > 1 &&
           (ruling->runs > 1 || ruling->run.stride[TOW_NEAR] != (int64_t)ruling->length);
}

static tow_status add_read(struct tow_packer *packer, uint32_t party, uint32_t root,
                           const struct tow_tile *tile, bool casts)
{
    const struct tow_order *order = packer->order;
    if (!packer->reads && !(packer->reads = calloc(order->party_count, sizeof(*packer->reads))))
        return tow_fail_memory();
    return tow_reads_add(&packer->reads[party], order->theirs[party], root, tile, casts);
}

tow_status tow_packer_add(struct tow_packer *packer, uint32_t party, uint32_t root,
                          struct tow_tile *tile, bool casts)
{
    tow_tile_sort(tile, TOW_FAR);
    if (tow_is_storage(tile->entry[TOW_FAR]->type))
        return add_read(packer, party, root, tile, casts);
    struct tow_ruling ruling = tow_tile_rule(tile);
    enum tow_leg_kind kind = TOW_LEG_PREPARED;
    if (casts || needs_slot(tile, &ruling))
        kind = tile->entry[TOW_NEAR]->touchable ? TOW_LEG_STAGED : TOW_LEG_RELAYED;
    else if (ruling.runs > TILE_RUNS_MAX || ruling.runs * ruling.run.count > BLOCKS_MAX)
        kind = TOW_LEG_DEEP;
    struct tow_bin *bin = bin_for(packer, party, kind, tile);
    if (!bin)
        return tow_fail_memory();
    return kind == TOW_LEG_PREPARED ? add_rows(packer, bin, party, root, tile, &ruling)
                                    : add_in_parts(packer, bin, party, root, tile);
}

tow_status tow_packer_end(struct tow_packer *packer, tow_status status)
{
    for (uint32_t party = 0; packer->bins && party < packer->order->party_count; party++) {
        for (struct tow_bin *bin = packer->bins[party], *next; bin; bin = next) {
            status = status == TOW_OK ? close_leg(packer->order, bin) : status;
            next = bin->next;
            tow_row_lists_destroy(&bin->lists);
            free(bin);
        }
    }
    for (uint32_t party = 0; packer->reads && party < packer->order->party_count; party++) {
        struct tow_reads *reads = &packer->reads[party];
        if (status == TOW_OK)
            status = tow_reads_finish(reads, packer->order->theirs[party], party, packer->legs);
        tow_reads_destroy(reads);
    }
    free(packer->reads);
    free(packer->bins);
    return status;
}
