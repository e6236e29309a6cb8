#include "tensors/planner.h"

#include "tensors/cover.h"
#include "tensors/holders.h"
#include "tensors/packer.h"

/* A cell is split between replicas only into parts of at least this size. */
#define PART_BYTES (256 * TOW_KIB)

struct planner {
    const struct tow_brief *brief;
    const struct tow_order *order;
    struct tow_holders holders;
    struct tow_packer packer;
    uint64_t *loads;   /* by party: the bytes that it has been given */
    uint64_t rotation; /* keeps readers from all starting at the same replica */

    /* By party and then by the `tie` of its entry: our root that is pushed there, plus 1. */
    uint32_t **pushed;

    /* Of the tensor in hand. */
    uint32_t root;
    const struct tow_entry *ours;
    size_t dimension; /* that has the pages */
    int64_t shift;    /* from the party's page to ours */
    struct tow_shard *shards;
    size_t shard_count;
    const struct tow_shard **meeting; /* the room that tow_cover() needs */
};

/* Boxes are in the parties' indices. */
static uint64_t our_index(const struct planner *planner, size_t dimension, uint64_t index)
{
    return dimension == planner->dimension ? index + (uint64_t)planner->shift : index;
}

static tow_status assign(struct planner *planner, const struct tow_box *cell,
                         const struct tow_shard *shard)
{
    const struct tow_entry *ours = planner->ours, *theirs = shard->entry;
    const int64_t *near = tow_entry_strides(ours), *far = tow_entry_strides(theirs);
    struct tow_tile tile;
    tile.entry[TOW_NEAR] = ours;
    tile.entry[TOW_FAR] = theirs;
    tile.start[TOW_NEAR] = (int64_t)ours->origin;
    tile.start[TOW_FAR] = (int64_t)theirs->origin;
    tile.rank = 0;
    for (size_t i = 0; i < cell->rank; i++) {
        uint64_t low = cell->low[i];
        tile.start[TOW_NEAR] +=
            near[i] * (int64_t)(our_index(planner, i, low) - tow_entry_offset(ours)[i]);
        tile.start[TOW_FAR] += far[i] * (int64_t)(low - shard->offset[i]);
        tile.axes[tile.rank] = (struct tow_axis){cell->high[i] - low, {near[i], far[i]}};
        tile.rank += cell->high[i] - low > 1;
    }
    planner->loads[shard->party] += tow_tile_elements(&tile) * theirs->item_size;
    return tow_packer_add(&planner->packer, shard->party, planner->root, &tile, shard->casts);
}

static const struct tow_shard *least_loaded(struct planner *planner,
                                            const struct tow_shard *const *shards, size_t count)
{
    const struct tow_shard *best = NULL;
    for (size_t i = 0, at = planner->rotation % count; i < count; i++, at = (at + 1) % count) {
        if (!best || planner->loads[shards[at]->party] < planner->loads[best->party])
            best = shards[at];
    }
    return best;
}

/* Splits a cell between replicas, along the dimension in which the first has its widest stride. */
static tow_status spread(struct planner *planner, const struct tow_box *cell,
                         const struct tow_shard *const *shards, size_t count)
{
    const int64_t *strides = tow_entry_strides(shards[0]->entry);
    uint64_t bytes = planner->ours->item_size;
    size_t widest = SIZE_MAX;
    for (size_t i = 0; i < cell->rank; i++) {
        bytes *= cell->high[i] - cell->low[i];
        if (cell->high[i] - cell->low[i] > 1 &&
            (widest == SIZE_MAX || llabs(strides[i]) > llabs(strides[widest])))
            widest = i;
    }
    if (bytes < 2 * PART_BYTES)
        return assign(planner, cell, least_loaded(planner, shards, count));
    uint64_t size = cell->high[widest] - cell->low[widest];
    uint64_t parts = tow_min(tow_min(count, size), bytes / PART_BYTES);
    struct tow_box part = *cell;
    tow_status status = TOW_OK;
    for (uint64_t i = 0; status == TOW_OK && i < parts; i++) {
        part.low[widest] = cell->low[widest] + size * i / parts;
        part.high[widest] = cell->low[widest] + size * (i + 1) / parts;
        status = assign(planner, &part, least_loaded(planner, shards, count));
    }
    return status;
}

static tow_status fail_gap(const struct planner *planner, const struct tow_box *cell)
{
    char text[160] = "";
    for (size_t i = 0, used = 0; i < cell->rank && used < sizeof(text); i++)
        used += (size_t)snprintf(text + used, sizeof(text) - used, "%s%lu:%lu", i ? ", " : "",
                                 cell->low[i], cell->high[i]);
    return tow_fail_tensor(TOW_ERR_MISMATCH, planner->ours->name,
                           "has a gap: none of the peers holds its elements [%s]", text);
}

static tow_status plan_cell(void *arg, const struct tow_box *cell,
                            const struct tow_shard *const *shards, size_t count)
{
    struct planner *planner = arg;
    if (!count)
        return fail_gap(planner, cell);
    if (count > 1 && planner->brief->has_replicas)
        *planner->brief->has_replicas = true;
    if (count > 1 && planner->order->direction == TOW_READ)
        return spread(planner, cell, shards, count);
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = shards[i]->entry ? assign(planner, cell, shards[i]) : TOW_OK;
    return status;
}

static void note_used(const struct planner *planner, uint32_t party, const struct tow_entry *entry)
{
    if (!planner->brief->used || !entry)
        return;
    const tow_tensors *set = planner->order->theirs[party];
    struct tow_writer *used = &planner->brief->used[party];
    uint32_t index = (uint32_t)(entry - set->catalog.entries);
    if (set->is_watched && (!used->size || memcmp(used->data + used->size - sizeof(index), &index,
                                                  sizeof(index)) != 0))
        tow_put_u32(used, index);
}

/* Plans the part of a box that lies in the shard `within`, or all of it if that is NULL. */
static tow_status plan_box(struct planner *planner, struct tow_box *box,
                           const struct tow_shard *within)
{
    for (size_t i = 0; i < box->rank; i++) {
        if (within) {
            box->low[i] = tow_max(box->low[i], within->offset[i]);
            box->high[i] = tow_min(box->high[i], within->offset[i] + within->shape[i]);
        }
        if (box->low[i] >= box->high[i])
            return TOW_OK;
    }
    const struct tow_brief *brief = planner->brief;
    size_t count = 0;
    for (size_t i = 0; i < planner->shard_count; i++) {
        const struct tow_shard *shard = &planner->shards[i];
        if (!tow_shard_meets(shard, box) ||
            (brief->is_left_out && brief->is_left_out[shard->party]))
            continue;
        planner->meeting[count++] = shard;
        note_used(planner, shard->party, shard->entry);
    }
    return tow_cover(box, planner->meeting, count, plan_cell, planner);
}

/* Plans the tensor in hand, page run by page run if the order has pages. */
static tow_status plan_shards(struct planner *planner, const struct tow_shard *within)
{
    const struct tow_order *order = planner->order;
    const uint64_t *offset = tow_entry_offset(planner->ours);
    const uint64_t *shape = tow_entry_shape(planner->ours);
    size_t paged = planner->dimension;
    tow_status status = TOW_OK;
    for (size_t run = 0; status == TOW_OK && run < (order->has_pages ? order->page_count : 1);
         run++) {
        struct tow_box box;
        box.rank = planner->ours->rank;
        for (size_t i = 0; i < box.rank; i++) {
            box.low[i] = offset[i];
            box.high[i] = offset[i] + shape[i];
        }
        if (order->has_pages) {
            const struct tow_page_run *pages = &order->pages[run];
            uint64_t low = tow_max(offset[paged], pages->ours);
            uint64_t high = tow_min(offset[paged] + shape[paged], pages->ours + pages->count);
            planner->shift = (int64_t)(pages->ours - pages->theirs);
            box.low[paged] = low - (uint64_t)planner->shift;
            box.high[paged] = tow_max(low, high) - (uint64_t)planner->shift;
        }
        status = plan_box(planner, &box, within);
    }
    return status;
}

static tow_status fail_untied(const char *one, const char *other, const char *tied_at,
                              const char *untied_at)
{
    return tow_fail(TOW_ERR_MISMATCH,
                    "tensors \"%.120s\" and \"%.120s\" are tied at \"%.60s\", but are two at "
                    "\"%.60s\"; leave one of them out",
                    one, other, tied_at, untied_at);
}

/* Tensors that are tied at a party are pushed there once. Sets the shard's `entry` to NULL if that
 * has been done under another name. */
static tow_status push_once(struct planner *planner, struct tow_shard *shard)
{
    const struct tow_order *order = planner->order;
    const struct tow_catalog *theirs = &order->theirs[shard->party]->catalog;
    uint32_t **pushed = &planner->pushed[shard->party];
    if (!theirs->has_ties || planner->ours->area == TOW_NO_INDEX)
        return TOW_OK;
    if (!*pushed && !(*pushed = calloc(theirs->count, sizeof(**pushed))))
        return tow_fail_memory();
    uint32_t *by = &(*pushed)[shard->entry->tie];
    if (*by && *by != planner->root + 1)
        return fail_untied(tow_order_entry(order, *by - 1)->name, planner->ours->name,
                           tow_order_owner(order, shard->party), tow_tensors_owner(order->ours));
    if (*by) {
        note_used(planner, shard->party, shard->entry);
        shard->entry = NULL;
    }
    *by = planner->root + 1;
    return TOW_OK;
}

/* Takes our entry number `index` in hand, and plans it. With a `lost` party, it plans only what
 * that one holds. */
static tow_status plan_entry(struct planner *planner, uint32_t index, uint32_t lost)
{
    const struct tow_order *order = planner->order;
    const struct tow_entry *ours = planner->ours = tow_order_entry(order, index);
    const struct tow_shard *within = NULL;
    planner->dimension = tow_order_dimension(order, ours);
    planner->shard_count = 0;
    tow_status status = tow_check_ours(order, ours);
    struct tow_holder_walk walk = tow_holders_of(&planner->holders, index);
    for (struct tow_holder holder; status == TOW_OK && tow_holder_next(&walk, order, &holder);) {
        struct tow_shard *shard = &planner->shards[planner->shard_count++];
        *shard = (struct tow_shard){tow_entry_offset(holder.entry), tow_entry_shape(holder.entry),
                                    holder.entry, holder.party};
        status = tow_check_holder(order, ours, &holder, &shard->casts);
        if (status == TOW_OK && order->direction == TOW_WRITE)
            status = push_once(planner, shard);
        within = holder.party == lost ? shard : within;
    }
    return status == TOW_OK ? plan_shards(planner, within) : status;
}

/* Two of our names that are tied cannot both be pulled from a party at which they are not, or no
 * longer are. */
static tow_status check_tied(const struct planner *planner, uint32_t one, uint32_t other)
{
    const struct tow_order *order = planner->order;
    struct tow_holder_walk ones = tow_holders_of(&planner->holders, one);
    struct tow_holder_walk others = tow_holders_of(&planner->holders, other);
    struct tow_holder first, second = {0};
    while (tow_holder_next(&ones, order, &first)) {
        while (!second.entry || second.party < first.party) {
            if (!tow_holder_next(&others, order, &second))
                return TOW_OK;
        }
        if (first.party != second.party)
            continue;
        if (first.entry->area != second.entry->area)
            return fail_untied(first.entry->name, second.entry->name,
                               tow_tensors_owner(order->ours), tow_order_owner(order, first.party));
        note_used(planner, second.party, second.entry);
    }
    return TOW_OK;
}

/* Among the entries tied to `root`, the first that a party has. One that is chosen goes first. */
static uint32_t first_held(const struct planner *planner, uint32_t root)
{
    uint32_t unchosen = TOW_NO_INDEX;
    for (uint32_t i = root; i != TOW_NO_INDEX; i = tow_order_entry(planner->order, i)->next_tied) {
        if (planner->holders.first[i] == TOW_NO_INDEX)
            continue;
        if (planner->order->is_chosen[i])
            return i;
        unchosen = (uint32_t)tow_min(unchosen, i);
    }
    return unchosen;
}

/* An empty shard cannot show that it is tied to a name that the parties do have. */
static bool is_empty_shard(const struct tow_entry *entry)
{
    return entry->area == TOW_NO_INDEX && memcmp(tow_entry_shape(entry), tow_entry_global(entry),
                                                 entry->rank * sizeof(uint64_t)) != 0;
}

static tow_status plan_root(struct planner *planner, uint32_t root, uint32_t lost)
{
    const struct tow_order *order = planner->order;
    uint32_t first = first_held(planner, root);
    if (first == TOW_NO_INDEX)
        return is_empty_shard(tow_order_entry(order, root))
                   ? TOW_OK
                   : tow_fail_tensor(TOW_ERR_NOT_FOUND, tow_order_entry(order, root)->name,
                                     "is unknown to the peers");
    planner->root = root;
    tow_status status = plan_entry(planner, first, lost);
    for (uint32_t i = tow_order_entry(order, first)->next_tied;
         status == TOW_OK && i != TOW_NO_INDEX; i = tow_order_entry(order, i)->next_tied) {
        if (order->is_chosen[i] && planner->holders.first[i] != TOW_NO_INDEX)
            status = order->direction == TOW_READ ? check_tied(planner, first, i)
                                                  : plan_entry(planner, i, lost);
    }
    return status;
}

/* Plans each tensor once for each party that has failed to deliver some of it. */
static tow_status plan_failed(struct planner *planner)
{
    const struct tow_brief *brief = planner->brief;
    uint32_t *planned_for =
        calloc((size_t)planner->order->ours->catalog.count + 1, sizeof(uint32_t));
    tow_status status = planned_for ? TOW_OK : tow_fail_memory();
    for (size_t i = 0; status == TOW_OK && i < brief->failed_count; i++) {
        const struct tow_leg *leg = brief->failed[i];
        for (size_t j = 0; status == TOW_OK && j < leg->root_count; j++) {
            uint32_t root = leg->roots[j];
            status =
                planned_for[root] == leg->party + 1 ? TOW_OK : plan_root(planner, root, leg->party);
            planned_for[root] = leg->party + 1;
        }
    }
    free(planned_for);
    return status;
}

static tow_status plan(struct planner *planner)
{
    const struct tow_order *order = planner->order;
    if (!planner->loads || !planner->pushed || !planner->shards || !planner->meeting)
        return tow_fail_memory();
    tow_status status = tow_holders_find(&planner->holders, order);
    if (status == TOW_OK && planner->brief->failed)
        return plan_failed(planner);
    for (uint32_t i = 0; status == TOW_OK && i < order->root_count; i++)
        status = plan_root(planner, order->roots[i], TOW_NO_INDEX);
    return status;
}

tow_status tow_plan_legs(const struct tow_brief *brief, struct tow_legs *legs)
{
    const struct tow_order *order = brief->order;
    size_t parties = (size_t)order->party_count + 1;
    struct planner planner = {.brief = brief,
                              .order = order,
                              .loads = calloc(parties, sizeof(uint64_t)),
                              .rotation = tow_agent_incarnation(order->ours->agent),
                              .pushed = calloc(parties, sizeof(uint32_t *)),
                              .shards = calloc(parties, sizeof(struct tow_shard)),
                              .meeting =
                                  calloc(parties * (TOW_RANK_MAX + 1), sizeof(struct tow_shard *))};
    tow_status status = tow_packer_begin(&planner.packer, order, legs);
    status = tow_packer_end(&planner.packer, status == TOW_OK ? plan(&planner) : status);
    for (size_t i = 0; planner.pushed && i < parties; i++)
        free(planner.pushed[i]);
    tow_holders_destroy(&planner.holders);
    free(planner.loads);
    free(planner.pushed);
    free(planner.shards);
    free(planner.meeting);
    return status;
}
