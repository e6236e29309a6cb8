#include "versions/packet.h"

#include "tensors/convert.h"
#include "versions/desk.h"
#include "versions/hash.h"

/* So small a delta travels in a slip, and costs nothing whatever the batch's size. */
#define FREE_BYTES sizeof(((struct tow_slip *)0)->short_reply)

/* Of a row in an era, for one packet. That keeps the event loop's step to a few milliseconds. */
#define SEARCHES_MAX (UINT64_C(1) << 16)

/* In an order, places and strides count elements, so that none can be out of step. */
void tow_packet_order(struct tow_writer *order, const struct tow_tile *piece,
                      const tow_tensors *theirs)
{
    const struct tow_entry *entry = piece->entry[TOW_FAR];
    tow_put_u32(order, (uint32_t)(entry - theirs->catalog.entries));
    tow_put_u64(order, (uint64_t)piece->start[TOW_FAR] / entry->item_size);
    tow_put_u8(order, (uint8_t)piece->rank);
    for (size_t i = 0; i < piece->rank; i++) {
        tow_put_u32(order, (uint32_t)piece->axes[i].count);
        tow_put_u64(order, (uint64_t)piece->axes[i].stride[TOW_FAR] / entry->item_size);
    }
}

/* Reads a piece of at most `room` bytes. Its near side is in the snapshot's memory, and its far
 * side is packed. */
static bool read_piece(const struct tow_snapshot *snapshot, struct tow_reader *order, uint64_t room,
                       struct tow_tile *piece)
{
    uint32_t index = tow_get_u32(order);
    uint64_t first = tow_get_u64(order), last = first;
    size_t rank = tow_get_u8(order);
    if (index >= snapshot->set->catalog.count || rank > TOW_RANK_MAX)
        return false;
    const struct tow_entry *entry = &snapshot->set->catalog.entries[index];
    uint64_t item = entry->item_size, bytes = item, elements = 1;
    for (size_t i = 0; i < entry->rank; i++)
        elements *= tow_entry_shape(entry)[i];
    if (first >= elements || bytes > room)
        return false;
    *piece = (struct tow_tile){
        {entry, entry}, {(int64_t)(snapshot->starts[index] + first * item)}, rank};
    for (size_t i = 0; i < rank; i++) {
        uint64_t count = tow_get_u32(order), stride = tow_get_u64(order);
        if (!count || (bytes *= count) > room || stride > elements ||
            (count > 1 && stride > (elements - 1 - last) / (count - 1)))
            return false;
        last += stride * (count - 1);
        piece->axes[i] = (struct tow_axis){count, {(int64_t)(stride * item)}};
    }
    for (size_t i = rank, stride = item; i--; stride *= piece->axes[i].count)
        piece->axes[i].stride[TOW_FAR] = (int64_t)stride;
    return !order->failed;
}

/* Returns false if that would take more than is left of `*searches`. */
static bool mark(const struct tow_snapshot *snapshot, size_t age, const struct tow_tile *piece,
                 uint64_t *bits, uint64_t *searches)
{
    struct tow_element_run row = {0, 1, piece->entry[TOW_FAR]->item_size};
    unsigned fixed = 0;
    if (piece->rank && piece->axes[piece->rank - 1].stride[TOW_NEAR] == (int64_t)row.item) {
        row.count = piece->axes[piece->rank - 1].count;
        fixed = 1u << (piece->rank - 1);
    }
    uint64_t needed = tow_tile_elements(piece) / row.count * age;
    if (!age || needed > *searches)
        return !age;
    *searches -= needed;
    uint64_t index[TOW_RANK_MAX] = {0}, at = 0;
    int64_t offsets[2] = {piece->start[TOW_NEAR]};
    do {
        row.start = (uint64_t)offsets[TOW_NEAR];
        tow_snapshot_mark(snapshot, age, row, bits, at);
        at += row.count;
    } while (tow_tile_step(piece, fixed, index, offsets));
    return true;
}

/* Saves a call of memcpy() for the usual sizes. */
static inline void copy_item(void *to, const void *from, size_t item)
{
    if (item == 2)
        memcpy(to, from, 2);
    else if (item == 1)
        memcpy(to, from, 1);
    else if (item == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, item);
}

/* The memory that making a packet takes. Only the pages that are used are ever touched. */
struct workshop {
    uint8_t packet[TOW_REPLY_BYTES]; /* first, so that the caller can free the whole */
    uint64_t bits[TOW_BATCH_SIZE / 64];
    char packed[TOW_BATCH_SIZE];
};

/* Writes a piece's part of a delta and returns its end, or NULL if there is no room for it. */
static uint8_t *write_delta(struct workshop *shop, uint8_t *out, const char *packed, size_t words,
                            size_t item)
{
    const uint8_t *limit = shop->packet + sizeof(shop->packet);
    uint8_t *end = out + sizeof(uint32_t);
    uint32_t count = 0;
    if (end > limit)
        return NULL;
    for (uint64_t word = 0, next = 0; word < words; word++) {
        for (uint64_t left = shop->bits[word]; left; left &= left - 1, count++) {
            uint64_t element = word * 64 + (uint64_t)__builtin_ctzll(left);
            if ((element - next) / 128 + 1 + item > (size_t)(limit - end))
                return NULL;
            end = tow_gap_put(end, element - next);
            copy_item(end, packed + element * item, item);
            end += item;
            next = element + 1;
        }
    }
    memcpy(out, &count, sizeof(count));
    return end;
}

static const char *gather(const struct tow_snapshot *snapshot, struct tow_tile piece, char *room)
{
    bool is_packed = true;
    for (size_t i = 0; i < piece.rank; i++)
        is_packed &= piece.axes[i].stride[TOW_NEAR] == piece.axes[i].stride[TOW_FAR];
    if (is_packed)
        return snapshot->memory + piece.start[TOW_NEAR];
    tow_convert(&piece, TOW_FAR, (char *[]){snapshot->memory, room});
    return room;
}

bool tow_packet_make(const struct tow_snapshot *snapshot, struct tow_reader order, size_t age,
                     tow_bytes *packet)
{
    struct workshop *shop = packet->data = malloc(sizeof(*shop));
    uint64_t hash = 0, bytes = 0, searches = SEARCHES_MAX;
    if (!shop)
        return false;
    uint8_t *end = age == SIZE_MAX ? NULL : shop->packet + sizeof(hash);
    for (size_t pieces = 0; order.size; pieces++) {
        struct tow_tile piece;
        if (pieces == TOW_BATCH_PIECES ||
            !read_piece(snapshot, &order, TOW_BATCH_SIZE - bytes, &piece))
            return false;
        const char *packed = gather(snapshot, piece, shop->packed);
        hash = tow_hash(hash, packed, tow_piece_bytes(&piece));
        bytes += tow_piece_bytes(&piece);
        if (!end)
            continue;
        size_t words = (tow_tile_elements(&piece) + 63) / 64;
        memset(shop->bits, 0, words * sizeof(uint64_t));
        end = mark(snapshot, age, &piece, shop->bits, &searches)
                  ? write_delta(shop, end, packed, words, piece.entry[TOW_FAR]->item_size)
                  : NULL;
    }
    memcpy(shop->packet, &hash, sizeof(hash));
    packet->size = end ? (size_t)(end - shop->packet) : SIZE_MAX;
    if (packet->size > tow_max(bytes / 2, FREE_BYTES))
        packet->size = sizeof(hash);
    return true;
}

bool tow_packet_apply(struct tow_reader *delta, const struct tow_tile *piece, char *packed)
{
    uint64_t elements = tow_tile_elements(piece), element = 0;
    size_t item = piece->entry[TOW_FAR]->item_size;
    uint32_t count = tow_get_u32(delta), left = count;
    const uint8_t *at = delta->data, *end = at + delta->size;
    while (left && (size_t)(end - at) > item) {
        uint8_t gap = *at++;
        element += gap;
        if (gap == TOW_LONG_GAP)
            continue;
        if (element >= elements)
            break;
        copy_item(packed + element++ * item, at, item);
        at += item;
        left--;
    }
    tow_get_part(delta, left ? UINT64_MAX : (uint64_t)(at - delta->data));
    return left < count;
}
