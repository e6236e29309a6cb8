#include "engines/rma/pairing.h"

/* The pairs of one NIC within the sets. */
struct use {
    unsigned all, working;
};

static const uint8_t *bytes_of(const struct sockaddr *address, bool is_v4)
{
    const union tow_ip *ip = (const union tow_ip *)address;
    return is_v4 ? (const uint8_t *)&ip->v4.sin_addr : ip->v6.sin6_addr.s6_addr;
}

void tow_rma_place_at(struct tow_rma_place *place, const struct sockaddr *ip,
                      const struct sockaddr *mask)
{
    bool is_v4 = ip->sa_family == AF_INET;
    place->ip_size = is_v4 ? 4 : 16;
    memcpy(place->ip, bytes_of(ip, is_v4), place->ip_size);
    for (size_t i = 0; mask && i < place->ip_size; i++)
        place->subnet += __builtin_popcount(bytes_of(mask, is_v4)[i]);
}

static unsigned common_bits(const struct tow_rma_place *a, const struct tow_rma_place *b)
{
    unsigned bits = 0;
    while (bits < 8u * a->ip_size && !((a->ip[bits / 8] ^ b->ip[bits / 8]) & 0x80 >> bits % 8))
        bits++;
    return bits;
}

static bool can_meet(const struct tow_rma_place *a, const struct tow_rma_place *b)
{
    return a->is_rdma == b->is_rdma && a->ip_size == b->ip_size &&
           common_bits(a, b) >= tow_max(a->reach, b->reach);
}

static bool share_subnet(const struct tow_rma_place *a, const struct tow_rma_place *b)
{
    return a->ip_size && common_bits(a, b) >= tow_max(a->subnet, b->subnet);
}

static bool is_within(const uint32_t *sets, const unsigned *nics)
{
    return sets[TOW_RMA_LOCAL] >> nics[TOW_RMA_LOCAL] &
           sets[TOW_RMA_REMOTE] >> nics[TOW_RMA_REMOTE] & 1;
}

/* The higher the better, and 0 for a pair that is not wanted. Last of all it counts how far apart
 * the two NICs' numbers are, since hosts of one cluster are usually cabled alike. */
static uint64_t merit_of(const struct tow_rma_pairing *pairing, const unsigned *nics,
                         struct use local, struct use remote, bool uses_all)
{
    const struct tow_rma_place *a = &pairing->places[TOW_RMA_LOCAL][nics[TOW_RMA_LOCAL]],
                               *b = &pairing->places[TOW_RMA_REMOTE][nics[TOW_RMA_REMOTE]];
    bool serves_both = !local.working && !remote.working;
    if (!can_meet(a, b) || !(serves_both || (uses_all && !(local.all && remote.all))))
        return 0;
    unsigned most = (unsigned)tow_max(pairing->counts[0], pairing->counts[1]);
    unsigned shift = (nics[TOW_RMA_REMOTE] + most - nics[TOW_RMA_LOCAL]) % most;
    return (uint64_t)serves_both << 17 | (uint64_t)share_subnet(a, b) << 16 |
           (UINT8_MAX - local.all - remote.all) << 8 | (UINT8_MAX - shift);
}

bool tow_rma_pairing_next(const struct tow_rma_pairing *pairing, const uint32_t *sets,
                          bool uses_all, struct tow_rma_pair *pair)
{
    struct use uses[2][TOW_RMA_NICS_MAX] = {0};
    uint32_t partners[TOW_RMA_NICS_MAX] = {0}; /* of each local NIC */
    for (unsigned i = 0; i < pairing->pair_count; i++) {
        const struct tow_rma_pair *one = &pairing->pairs[i];
        partners[one->nics[TOW_RMA_LOCAL]] |= 1u << one->nics[TOW_RMA_REMOTE];
        for (int side = 0; side < 2 && is_within(sets, one->nics); side++) {
            uses[side][one->nics[side]].all++;
            uses[side][one->nics[side]].working += !one->is_in_vain;
        }
    }
    uint64_t best = 0;
    for (unsigned local = 0; local < pairing->counts[TOW_RMA_LOCAL]; local++) {
        for (unsigned remote = 0; remote < pairing->counts[TOW_RMA_REMOTE]; remote++) {
            struct tow_rma_pair one = {{local, remote}};
            if (!is_within(sets, one.nics) || (partners[local] >> remote & 1))
                continue;
            uint64_t merit = merit_of(pairing, one.nics, uses[TOW_RMA_LOCAL][local],
                                      uses[TOW_RMA_REMOTE][remote], uses_all);
            if (merit > best)
                *pair = one;
            best = tow_max(best, merit);
        }
    }
    return best;
}
