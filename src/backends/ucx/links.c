#include "backends/ucx/links.h"

#include "backends/ucx/keys.h"
#include "backends/ucx/packed.h"

#define SURVEY_NS (250 * TOW_MS) /* between two surveys, while a link has yet to answer */

enum {
    /* The search for pairs that answer leaves the rest of the links to GPUs. */
    SEARCH_MAX = TOW_LINKS_MAX * 3 / 4
};

_Static_assert((int)TOW_RMA_NICS_MAX == (int)TOW_LINKS_MAX, "a pairing has room for every link");

static struct tow_ucx_links *links_of(struct tow_striper *striper)
{
    return TOW_CONTAINER(striper, struct tow_ucx_links, striper);
}

static struct tow_ucx_carrier *carrier_of(struct tow_link *link)
{
    return TOW_CONTAINER(link, struct tow_ucx_carrier, link);
}

static const unsigned *nics_of(struct tow_striper *striper, const struct tow_link *link)
{
    return links_of(striper)->pairing.pairs[link->number - 1].nics;
}

/* hwloc knows an RDMA device without its port. */
static const struct tow_spot *spot_of(const struct tow_ucx_card *card)
{
    char device[sizeof(card->name)];
    snprintf(device, sizeof(device), "%.*s", (int)strcspn(card->name, ":"), card->name);
    tow_topology_load(); /* without it, all NICs count as equally near */
    return tow_spot_of_nic(device);
}

static bool add_link(struct tow_ucx_links *links, struct tow_rma_pair pair)
{
    const struct tow_ucx_nic *nic = links->nics->at[pair.nics[TOW_RMA_LOCAL]];
    const struct tow_ucx_far_end *far = &links->far_ends[pair.nics[TOW_RMA_REMOTE]];
    unsigned number = tow_striper_next_number(&links->striper);
    struct tow_ucx_carrier *carrier = number ? tow_ucx_carrier_create(1) : NULL;
    if (!carrier)
        return false;
    tow_ucx_initiator_add(nic->initiator, carrier->rails, far, links->owner);
    carrier->rails->link = number;
    tow_ucx_relay_add(&links->relay, carrier->rails);
    carrier->link.carrier = &carrier->base;
    carrier->link.spot = spot_of(&nic->card);
    carrier->link.far_nic = (uint16_t)far->number;
    snprintf(carrier->link.name, sizeof(carrier->link.name), "%s to %s", nic->card.name,
             links->cards[pair.nics[TOW_RMA_REMOTE]].name);
    links->pairing.pairs[links->pairing.pair_count++] = pair;
    tow_striper_add(&links->striper, &carrier->link);
    return true;
}

static void cover(struct tow_ucx_links *links, struct tow_ucx_wish wish, bool uses_all,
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
static bool judge_pairs(struct tow_ucx_links *links)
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
    struct tow_ucx_links *links = links_of(striper);
    const struct tow_ucx_wish all = {{UINT32_MAX, UINT32_MAX}};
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
    return tow_ucx_carrier_cut(carrier_of(link));
}

static bool is_down(struct tow_striper *striper, struct tow_link *link)
{
    unsigned nic = nics_of(striper, link)[TOW_RMA_LOCAL];
    return tow_ucx_device_is_down(links_of(striper)->nics->at[nic]->card.name);
}

/* The NICs that reach a local region by GPUDirect, or all NICs if none does. */
static uint32_t nearest_local(const struct tow_region *region)
{
    const struct tow_ucx_key *key = region->type == TOW_MEM_CUDA ? tow_ucx_key_of(region) : NULL;
    return key && key->on_nics >> 1 ? (uint32_t)(key->on_nics >> 1) : UINT32_MAX;
}

/* The same for a peer's region. Its key in the metadata shows which NICs have taken it. */
static uint32_t nearest_remote(const struct tow_ucx_links *links, const struct tow_region *region)
{
    const struct tow_ucx_remote_key *key = region->keys[TOW_UCX_ID];
    uint64_t domains = key && region->type == TOW_MEM_CUDA ? tow_ucx_rkey_domains(key->packed) : 0;
    uint32_t nearest = 0;
    for (unsigned i = 0; domains && i < links->far_count; i++)
        nearest |= (uint32_t)(domains >> links->cards[i].domain & 1) << i;
    return nearest ? nearest : UINT32_MAX;
}

/* Has the next survey, which comes at once, look for links between these sets. */
static void note_wish(struct tow_ucx_links *links, struct tow_ucx_wish wish)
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

/* Counts the ends at which the link would have to stage memory that another NIC reaches. The block
 * at the cursor stands for the share that is about to be cut. */
static unsigned misfit(struct tow_striper *striper, struct tow_link *link, const struct tow_op *op)
{
    const struct tow_plan *plan = op->plan;
    if (!plan->bytes || (plan->local.type != TOW_MEM_CUDA && plan->remote.type != TOW_MEM_CUDA))
        return 0;
    struct tow_piece piece = tow_plan_pair(plan, &(struct tow_walk){0},
                                           (uint32_t)tow_min(op->cursor.block, plan->blocks - 1));
    if (!piece.length)
        return 0;
    struct tow_ucx_wish wish = {
        {nearest_local(piece.local_region), nearest_remote(links_of(striper), piece.region)}};
    note_wish(links_of(striper), wish);
    unsigned ends = 0;
    for (int side = 0; side < 2; side++)
        ends += !(wish.sets[side] >> nics_of(striper, link)[side] & 1);
    return ends;
}

tow_status tow_ucx_links_init(struct tow_ucx_links *links, struct tow_ref *owner,
                              const struct tow_ucx_nics *nics, const struct tow_ucx_lineup *lineup,
                              struct tow_ucx_carrier *first, struct tow_ucx_peer *peer,
                              const char *name)
{
    static const struct tow_striper_ops ops = {survey, cut, is_down, misfit};
    struct tow_rma_pairing *pairing = &links->pairing;
    links->owner = owner;
    links->nics = nics;
    pairing->counts[TOW_RMA_LOCAL] = nics->count;
    pairing->counts[TOW_RMA_REMOTE] = links->far_count = lineup->count;
    for (unsigned i = 0; i < nics->count; i++)
        pairing->places[TOW_RMA_LOCAL][i] = nics->at[i]->card.place;
    for (unsigned i = 0; i < lineup->count; i++) {
        links->cards[i] = lineup->cards[i];
        pairing->places[TOW_RMA_REMOTE][i] = lineup->cards[i].place;
    }
    tow_ucx_relay_init(&links->relay);
    tow_ucx_relay_add(&links->relay, first->rails);
    first->link = (struct tow_link){&first->base, "any path"};
    tow_status status = tow_striper_init(
        &links->striper, &ops, first->rails->worker->context->services, owner, name, &first->link);
    peer->relay = &links->relay;
    peer->striper = links->striper.id;
    return status;
}

void tow_ucx_links_tell(struct tow_ucx_links *links)
{
    for (unsigned i = 1; i < links->striper.link_count; i++)
        tow_ucx_carrier_tell(carrier_of(links->striper.links[i]));
}

void tow_ucx_links_destroy(struct tow_ucx_links *links)
{
    tow_striper_destroy(&links->striper);
    for (unsigned i = 1; i < links->striper.link_count; i++)
        free(carrier_of(links->striper.links[i]));
}
