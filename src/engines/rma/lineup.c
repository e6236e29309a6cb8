#include "engines/rma/lineup.h"

#define MARK "TOWNICS1"

enum {
    MARK_SIZE = sizeof(MARK) - 1,
    TAIL_SIZE = sizeof(uint32_t) + MARK_SIZE
};

_Static_assert(sizeof(struct tow_rma_card) == 68, "a card is stored as it is");

size_t tow_rma_lineup_begin_entry(struct tow_writer *out, const struct tow_rma_card *card)
{
    tow_put(out, card, sizeof(*card));
    tow_put_u32(out, 0);
    return out->size;
}

void tow_rma_lineup_end_entry(struct tow_writer *out, size_t start)
{
    uint32_t size = (uint32_t)(out->size - start);
    tow_patch(out, start - sizeof(size), &size, sizeof(size));
}

void tow_rma_lineup_end(struct tow_writer *out, size_t start)
{
    tow_put_u32(out, (uint32_t)(out->size - start));
    tow_put(out, MARK, MARK_SIZE);
}

static bool is_sound(const struct tow_rma_card *card)
{
    unsigned ip_size = card->place.ip_size;
    return memchr(card->name, 0, sizeof(card->name)) && card->domain < 64 &&
           (ip_size == 0 || ip_size == 4 || ip_size == 16);
}

bool tow_rma_lineup_take(struct tow_reader *address, bool (*is_whole)(struct tow_reader address),
                         struct tow_rma_lineup *lineup)
{
    lineup->count = 0;
    if (address->size < TAIL_SIZE ||
        memcmp(address->data + address->size - MARK_SIZE, MARK, MARK_SIZE) != 0)
        return true;
    address->size -= TAIL_SIZE;
    uint32_t size;
    memcpy(&size, address->data + address->size, sizeof(size));
    if (size > address->size)
        return false;
    address->size -= size;
    struct tow_reader in = tow_reader_of(address->data + address->size, size);
    for (; in.size && lineup->count < TOW_RMA_NICS_MAX; lineup->count++) {
        tow_get(&in, &lineup->cards[lineup->count], sizeof(*lineup->cards));
        lineup->addresses[lineup->count] = tow_get_part(&in, tow_get_u32(&in));
        if (in.failed || !is_sound(&lineup->cards[lineup->count]) ||
            !is_whole(lineup->addresses[lineup->count]))
            return false;
    }
    return true;
}

/* hwloc knows an RDMA device without its port. */
const struct tow_spot *tow_rma_spot_of(const struct tow_rma_card *card)
{
    char device[sizeof(card->name)];
    snprintf(device, sizeof(device), "%.*s", (int)strcspn(card->name, ":"), card->name);
    tow_topology_load(); /* without it, all NICs count as equally near */
    return tow_spot_of_nic(device);
}
