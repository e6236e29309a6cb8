#include "engines/rma/links.h"

#include "engines/rma/keys.h"
#include "net/rdma.h"

#define SURVEY_NS (250 * TOW_MS) /* between two surveys, while a link has yet to answer */

enum {
    /* The search for pairs that answer leaves the rest of the links to GPUs. */
    SEARCH_MAX = TOW_LINKS_MAX * 3 / 4
};

_Static_assert((int)TOW_RMA_NICS_MAX == (int)TOW_LINKS_MAX, "a pairing has room for every link");

static struct tow_rma_links *links_of(struct tow_striper *striper)
{
    return TOW_CONTAINER(striper, struct tow_rma_links, striper);
}

static struct tow_rma_carrier *carrier_of(struct tow_link *link)
{
    return TOW_CONTAINER(link, struct tow_rma_carrier, link);
}

static const unsigned *nics_of(struct tow_striper *striper, const struct tow_link *link)
{
    return links_of(striper)->pairing.pairs[link->number - 1].nics;
}

static bool add_link(struct tow_rma_links *links, struct tow_rma_pair pair)
{
    const struct tow_rma_nic *nic = links->nics->at[pair.nics[TOW_RMA_LOCAL]];
    const struct tow_rma_far_end *far = &links->far_ends[pair.nics[TOW_RMA_REMOTE]];
    unsigned number = tow_striper_next_number(&links->striper);
    struct tow_rma_carrier *carrier = number ? tow_rma_carrier_create(1) : NULL;
    if (!carrier)
        return false;
    tow_rma_initiator_add(nic->initiator, carrier->rails, far, links->owner);
    carrier->rails->link = number;
    tow_rma_relay_add(&links->relay, carrier->rails);
    carrier->link.carrier = &carrier->base;
    carrier->link.spot = tow_rma_spot_of(&nic->card);
    carrier->link.far_nic = (uint16_t)far->number;
    snprintf(carrier->link.name, sizeof(carrier->link.name), "%s to %s", nic->card.name,
             links->cards[pair.nics[TOW_RMA_REMOTE]].name);
    links->pairing.pairs[links->pairing.pair_count++] = pair;
    tow_striper_add(&links->striper, &carrier->link);
    return true;
}

static void cover(struct tow_rma_links *links, struct tow_rma_wish wish, bool uses_all,
                  unsigned most)
{
    struct tow_rma_pair pair;
    while (links->pairing.pair_count < most &&
           tow_rma_pairing_next(&links->pairing, wish.sets, uses_all, &pair) &&
           add_link(links, pair))
        continue;
}

/* Under the striper's lock. A pair is in vain after two trials, since the first may have waited
 * for workers to be made. The peer must be answering on another link, or one that is down would
 * have every pairing tried. Returns whether any link has yet to answer. */
static bool judge_pairs(struct tow_rma_links *links)
{
    struct tow_striper *striper = &links->striper;
    bool peer_answers = false, any_unproven = false;
    for (unsigned i = 0; i < striper->link_count; i++)
        peer_answers |= striper->links[i]->answered_at + SURVEY_NS > tow_now();
    for (unsigned i = 1; i < striper->link_count; i++) {
        struct tow_link *link = striper->links[i];
        struct tow_rma_pair *pair = &links->pairing.pairs[i - 1];
        pair->is_in_vain = !link->returned_at &&
                           (pair->is_in_vain || (carrier_of(link)->cuts > 1 && peer_answers));
        any_unproven |= !link->returned_at;
    }
    return any_unproven;
}

static uint64_t survey(struct tow_striper *striper)
{
    struct tow_rma_links *links = links_of(striper);
    const struct tow_rma_wish all = {{UINT32_MAX, UINT32_MAX}};
    unsigned before = links->pairing.pair_count;
    tow_queue_lock(&striper->queue);
    bool any_unproven = judge_pairs(links);
    unsigned wish_count = links->wish_count;
    tow_queue_unlock(&striper->queue);
    cover(links, all, !before, before ? SEARCH_MAX : TOW_LINKS_MAX);
    for (unsigned i = 0; i < wish_count; i++)
        cover(links, links->wishes[i], false, TOW_LINKS_MAX);
    return any_unproven || links->pairing.pair_count > before ? SURVEY_NS : TOW_NEVER;
}

static uint64_t cut(struct tow_striper *striper, struct tow_link *link)
{
    return tow_rma_carrier_cut(carrier_of(link));
}

static bool is_down(struct tow_striper *striper, struct tow_link *link)
{
    const char *device = links_of(striper)->nics->at[nics_of(striper, link)[TOW_RMA_LOCAL]]->device;
    return device && tow_named_nic_is_down(device);
}

/* The NICs that suit a local region best, or all NICs. */
static uint32_t nearest_local(const struct tow_rma_links *links, const struct tow_region *region)
{
    const struct tow_rma_key *key = tow_rma_key_of(links->core, region);
    return key && key->on_nics >> 1 ? (uint32_t)(key->on_nics >> 1) : UINT32_MAX;
}

/* The same for a peer's region. */
static uint32_t nearest_remote(const struct tow_rma_links *links, const struct tow_region *region)
{
    struct tow_reader key = tow_rma_listed_key_of(links->core, region);
    uint32_t nearest =
        key.size ? links->core->driver->nearest(region, key, links->cards, links->far_count) : 0;
    return nearest ? nearest : UINT32_MAX;
}

/* Has the next survey, which comes at once, look for links between these sets. */
static void note_wish(struct tow_rma_links *links, struct tow_rma_wish wish)
{
    for (unsigned i = 0; i < links->wish_count; i++) {
        if (memcmp(&links->wishes[i], &wish, sizeof(wish)) == 0)
            return;
    }
    if (links->wish_count == TOW_COUNT(links->wishes))
        return;
    links->wishes[links->wish_count++] = wish;
    links->striper.survey_at = 0;
}

/* Takes the links that have the fewest ends at which another NIC suits the memory better. The block
 * at the cursor stands for the share that is about to be cut. */
static uint64_t best_fitting(struct tow_striper *striper, const struct tow_op *op, uint64_t links)
{
    const struct tow_plan *plan = op->plan;
    if (!plan->bytes)
        return links;
    struct tow_piece piece = tow_plan_pair(plan, &(struct tow_walk){0},
                                           (uint32_t)tow_min(op->cursor.block, plan->blocks - 1));
    if (!piece.length)
        return links;
    struct tow_rma_wish wish = {{nearest_local(links_of(striper), piece.local_region),
                                 nearest_remote(links_of(striper), piece.region)}};
    if ((wish.sets[TOW_RMA_LOCAL] & wish.sets[TOW_RMA_REMOTE]) == UINT32_MAX)
        return links;
    note_wish(links_of(striper), wish);
    uint64_t by_misfits[3] = {0};
    for (; links; links &= links - 1) {
        const struct tow_link *link = tow_links_first(striper, links);
        unsigned ends = 0;
        for (int side = 0; side < 2; side++)
            ends += !(wish.sets[side] >> nics_of(striper, link)[side] & 1);
        by_misfits[ends] |= tow_link_bit(link);
    }
    return by_misfits[0] ? by_misfits[0] : by_misfits[1] ? by_misfits[1] : by_misfits[2];
}

tow_status tow_rma_links_init(struct tow_rma_links *links, struct tow_ref *owner,
                              const struct tow_rma_nics *nics, const struct tow_rma_lineup *lineup,
                              struct tow_rma_carrier *first, struct tow_rma_peer *peer,
                              const char *name)
{
    static const struct tow_striper_ops ops = {survey, cut, is_down, best_fitting};
    links->owner = owner;
    links->core = first->rails->worker->core;
    links->nics = nics;
    links->far_count = lineup->count;
    memcpy(links->cards, lineup->cards, lineup->count * sizeof(*links->cards));
    tow_rma_nics_pair(nics, lineup, &links->pairing);
    tow_rma_relay_init(&links->relay, &links->striper);
    tow_rma_relay_add(&links->relay, first->rails);
    first->link = (struct tow_link){&first->base, "any path"};
    tow_status status =
        tow_striper_init(&links->striper, &ops, links->core->services, owner, name, &first->link);
    peer->relay = &links->relay;
    return status;
}

void tow_rma_links_tell(struct tow_rma_links *links)
{
    for (unsigned i = 1; i < links->striper.link_count; i++)
        tow_rma_carrier_tell(carrier_of(links->striper.links[i]));
}

void tow_rma_links_destroy(struct tow_rma_links *links)
{
    tow_striper_destroy(&links->striper);
    for (unsigned i = 1; i < links->striper.link_count; i++)
        free(carrier_of(links->striper.links[i]));
}
