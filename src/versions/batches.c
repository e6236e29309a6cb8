#include "versions/batches.h"

#include "tensors/holders.h"
#include "versions/hash.h"

struct cutter {
    struct tow_batches *batches;
    const struct tow_order *order;
    struct tow_holders holders;
    size_t (*open)[2]; /* by party and type of our memory: its open batch, plus 1 */

    /* Of the tensor in hand. */
    const struct tow_entry *ours;
    uint64_t held;
    struct tow_shard *shards;
    const struct tow_shard **meeting; /* the room that tow_cover() needs */

    /* Of the cell in hand. */
    const struct tow_shard *const *replicas;
    size_t replica_count;
    size_t turn; /* the replicas take turns */
};

static struct tow_batch *batch_for(struct cutter *cutter, uint32_t party, uint64_t bytes)
{
    struct tow_batches *batches = cutter->batches;
    size_t *open = &cutter->open[party][cutter->ours->type == TOW_MEM_CUDA];
    struct tow_batch *batch = *open ? &batches->at[*open - 1] : NULL;
    if (batch && batch->bytes + bytes <= TOW_BATCH_SIZE && batch->piece_count < TOW_BATCH_PIECES)
        return batch;
    if (!tow_grow(&batches->at, &batches->capacity, batches->count + 1, sizeof(*batch)))
        return NULL;
    batch = &batches->at[batches->count];
    *batch = (struct tow_batch){party, .version = cutter->held};
    *open = ++batches->count;
    return batch;
}

static tow_status add_piece(void *arg, const struct tow_box *part)
{
    struct cutter *cutter = arg;
    struct tow_batches *batches = cutter->batches;
    const struct tow_shard *shard = cutter->replicas[cutter->turn++ % cutter->replica_count];
    struct tow_tile piece;
    tow_piece_of(&piece, part, cutter->ours, shard->entry);
    uint64_t bytes = tow_piece_bytes(&piece);
    struct tow_batch *batch = batch_for(cutter, shard->party, bytes);
    if (!batch)
        return tow_fail_memory();
    tow_put(&batch->pieces, &piece, tow_tile_size(&piece));
    batch->piece_count++;
    batch->bytes += bytes;
    batch->version = tow_min(batch->version, cutter->held);
    batches->bytes += bytes;

    const uint64_t places[] = {shard->party, shard->entry->area, cutter->ours->area,
                               cutter->ours->type};
    batches->view = tow_hash(tow_hash(batches->view, places, sizeof(places)), piece.start,
                             tow_tile_size(&piece) - offsetof(struct tow_tile, start));
    return batch->pieces.failed ? tow_fail_memory() : TOW_OK;
}

static tow_status refuse_gap(void *arg, const struct tow_box *cell,
                             const struct tow_shard *const *shards, size_t count)
{
    return count ? TOW_OK : TOW_ERR_MISMATCH;
}

static tow_status cut_cell(void *arg, const struct tow_box *cell,
                           const struct tow_shard *const *shards, size_t count)
{
    struct cutter *cutter = arg;
    cutter->replicas = shards;
    cutter->replica_count = count;
    return tow_cut_box(cell, cutter->ours->item_size, add_piece, cutter);
}

/* Takes entry number `index` in hand. Returns how many shards have a part of it, or 0 if one of
 * them does not agree with it. */
static size_t find_shards(struct cutter *cutter, uint32_t index, const struct tow_box *box)
{
    size_t count = 0;
    struct tow_holder_walk walk = tow_holders_of(&cutter->holders, index);
    for (struct tow_holder holder; tow_holder_next(&walk, cutter->order, &holder);) {
        struct tow_shard *shard = &cutter->shards[count];
        *shard = (struct tow_shard){tow_entry_offset(holder.entry), tow_entry_shape(holder.entry),
                                    holder.entry, holder.party};
        if (tow_check_holder(cutter->order, cutter->ours, &holder, &shard->casts) || shard->casts)
            return 0;
        cutter->meeting[count] = shard;
        count += tow_shard_meets(shard, box);
    }
    return count;
}

/* TOW_ERR_MISMATCH, with no sentence, for a tensor that cannot be cut. */
static tow_status cut_root(struct cutter *cutter, uint32_t root)
{
    uint32_t index = root;
    while (index != TOW_NO_INDEX &&
           (!cutter->order->is_chosen[index] || cutter->holders.first[index] == TOW_NO_INDEX))
        index = tow_order_entry(cutter->order, index)->next_tied;
    for (uint32_t i = root; index == TOW_NO_INDEX && i != TOW_NO_INDEX;
         i = tow_order_entry(cutter->order, i)->next_tied)
        index = cutter->holders.first[i] == TOW_NO_INDEX ? TOW_NO_INDEX : i;
    if (tow_order_entry(cutter->order, root)->area == TOW_NO_INDEX)
        return TOW_OK;
    if (index == TOW_NO_INDEX)
        return TOW_ERR_MISMATCH;
    cutter->ours = tow_order_entry(cutter->order, index);
    struct tow_box box = tow_box_of(cutter->ours);
    size_t count = find_shards(cutter, index, &box);
    tow_status status = tow_cover(&box, cutter->meeting, count, refuse_gap, NULL);
    return status == TOW_OK ? tow_cover(&box, cutter->meeting, count, cut_cell, cutter) : status;
}

tow_status tow_batches_cut(struct tow_batches *batches, struct tow_order *order,
                           const uint64_t *held)
{
    size_t parties = (size_t)order->party_count + 1;
    struct cutter cutter = {batches, order, .open = calloc(parties, sizeof(*cutter.open)),
                            .shards = calloc(parties, sizeof(*cutter.shards)),
                            .meeting = calloc(parties * (TOW_RANK_MAX + 1), sizeof(void *))};
    tow_status status = cutter.open && cutter.shards && cutter.meeting
                            ? tow_holders_find(&cutter.holders, order)
                            : tow_fail_memory();
    uint32_t left = 0;
    for (uint32_t i = 0; status == TOW_OK && i < order->root_count; i++) {
        cutter.held = held[order->roots[i]];
        if ((status = cut_root(&cutter, order->roots[i])) == TOW_ERR_MISMATCH) {
            order->roots[left++] = order->roots[i];
            status = TOW_OK;
        }
    }
    order->root_count = left;
    tow_holders_destroy(&cutter.holders);
    free(cutter.open);
    free(cutter.shards);
    free((void *)cutter.meeting);
    return status;
}

void tow_batches_destroy(struct tow_batches *batches)
{
    for (size_t i = 0; i < batches->count; i++)
        free(batches->at[i].pieces.data);
    free(batches->at);
    *batches = (struct tow_batches){0};
}
