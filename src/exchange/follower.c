#include "exchange/follower.h"

#include "base/log.h"
#include "exchange/split.h"
#include "towline/peer.h"

#define PING_EVERY_NS TOW_SECOND
#define ANSWER_POLL_NS (100 * TOW_MS)
#define TEND_GAP_NS (20 * TOW_MS) /* tending reads every lead, so it is done no more often */

/* How many labels of dropped peers are watched for their return. */
enum {
    DROPPED_MAX = 4096
};

static bool is_held(const struct tow_lead *lead)
{
    return lead->state == TOW_LEAD_HELD;
}

void tow_follower_add(struct tow_follower *follower, const char *peer, struct tow_place place)
{
    tow_leads_ask(&follower->leads, follower->ledger, peer, place);
    follower->tend_at = 0;
}

struct news {
    struct tow_leads *leads;
    const struct tow_change *change;
};

static void hear(struct tow_lead *lead, void *arg)
{
    const struct news *news = arg;
    const struct tow_change *change = news->change;
    /* Keys that hold no lease, as NIXL's, go only when somebody deletes them. */
    bool withdraws = change->withdraws ? change->lease == lead->marker_lease
                                       : change->deleted && !lead->marker_lease;
    lead->withdrawn |= withdraws;
    if (change->withdraws)
        lead->withdrawn_lease = change->lease;
    /* Every publish rewrites the marker, which is news only if its owner has changed. */
    if (withdraws || change->deleted || tow_key_is(change->key, lead->place.key) ||
        !is_held(lead) || lead->missing || !lead->marked || change->lease != lead->marker_lease)
        tow_leads_mark_stale(news->leads, lead);
}

void tow_follower_notice(struct tow_follower *follower, const struct tow_change *change)
{
    struct tow_leads *leads = &follower->leads;
    if (change) {
        tow_leads_visit(leads, change->key, hear, &(struct news){leads, change});
        return;
    }
    tow_chain_each (node, &leads->all)
        tow_leads_mark_stale(leads, tow_lead_of(node));
}

bool tow_follower_has_work(const struct tow_follower *follower)
{
    return !tow_chain_empty(&follower->leads.stale);
}

/* What the peer's other labels are doing. */
struct kin {
    bool held, held_alike;
};

static struct kin survey(const struct tow_lead *lead)
{
    struct kin kin = {0};
    for (const struct tow_lead *other = lead; (other = tow_lead_sibling(other)) != lead;) {
        kin.held |= is_held(other);
        kin.held_alike |= is_held(other) && other->incarnation == lead->incarnation;
    }
    return kin;
}

/* The key no longer stands for the incarnation that was loaded from it. */
static void let_go(struct tow_follower *follower, struct tow_lead *lead, const char *why)
{
    lead->state = TOW_LEAD_DROPPED;
    lead->missing = false;
    /* NIXL's partial metadata has no incarnation: it goes with the blob that has the connection. */
    if (survey(lead).held_alike || !lead->incarnation)
        return;
    for (struct tow_lead *other = lead; (other = tow_lead_sibling(other)) != lead;) {
        if (is_held(other) && !other->incarnation)
            other->state = TOW_LEAD_DROPPED;
    }
    if (tow_peer_invalidate_incarnation(follower->agent, lead->peer, lead->incarnation) == TOW_OK) {
        tow_log(TOW_LOG_INFO, "dropped \"%s\", which %s", lead->peer, why);
        return;
    }
    if (survey(lead).held)
        return;
    /* The caller has invalidated or replaced this peer, and would not expect it back. */
    struct tow_lead *other = lead;
    do
        other->state = TOW_LEAD_UNWANTED;
    while ((other = tow_lead_sibling(other)) != lead);
}

/* Keys also go when etcd was frozen, wiped or out of their owner's reach, so the peer is asked. */
static void miss(struct tow_follower *follower, struct tow_lead *lead)
{
    if (lead->withdrawn) {
        let_go(follower, lead, "has withdrawn from etcd");
    } else if (!lead->missing) {
        lead->missing = true;
        lead->ping = lead->ping_at = 0;
    }
}

static tow_status hold(struct tow_follower *follower, struct tow_lead *lead, tow_bytes blob,
                       uint64_t incarnation)
{
    struct kin kin = survey(lead);
    /* Without a lookup, it neither reloads a loaded peer nor replaces one that the caller has
     * loaded. */
    bool load = lead->waiters ||
                (lead->state == TOW_LEAD_DROPPED &&
                 (kin.held || tow_peer_check(follower->agent, lead->peer, NULL) != TOW_OK));
    tow_status status = load ? tow_lead_load(lead, follower->agent, blob) : TOW_OK;
    if (status != TOW_OK)
        return status;
    for (struct tow_lead *other = lead; load && (other = tow_lead_sibling(other)) != lead;) {
        if (!is_held(other))
            tow_leads_mark_stale(&follower->leads, other);
    }
    lead->state = TOW_LEAD_HELD;
    lead->missing = false;
    lead->incarnation = incarnation;
    return TOW_OK;
}

/* A label that an earlier agent of the name has left behind holds another lease than the marker. */
static bool is_current(const struct tow_lead *lead, const struct tow_sighting *seen)
{
    return seen->value.size && seen->lease == seen->marker_lease &&
           (seen->marked || !lead->marked || lead->waiters);
}

/* TOW_PENDING if there is nothing to load yet. */
static tow_status apply(struct tow_follower *follower, struct tow_lead *lead,
                        struct tow_sighting *seen)
{
    uint64_t incarnation = 0;
    tow_status status = TOW_PENDING;
    if (is_current(lead, seen)) {
        status = tow_split_join(follower->store, &seen->value);
        if (status != TOW_OK)
            return status;
        status = tow_lead_verify(lead, follower->agent, &seen->value, &incarnation);
    }
    if (status == TOW_ERR_NO_MEMORY)
        return status;
    bool replaced = status == TOW_OK && incarnation != lead->incarnation;
    /* An etcd that was restored from a backup may hold the peer's predecessor. */
    if (replaced && is_held(lead) && !lead->waiters && seen->revision < lead->revision)
        status = TOW_PENDING;
    if (is_held(lead) && status != TOW_OK)
        miss(follower, lead);
    else if (is_held(lead) && replaced)
        let_go(follower, lead, "has a successor");
    if (status != TOW_OK || (lead->state == TOW_LEAD_UNWANTED && !lead->waiters))
        return status;
    if (seen->marker_lease != lead->marker_lease)
        lead->withdrawn = seen->marker_lease && seen->marker_lease == lead->withdrawn_lease;
    else if (!seen->marker_lease && seen->revision != lead->revision)
        lead->withdrawn = false;
    lead->marked = seen->marked;
    lead->marker_lease = seen->marker_lease;
    lead->revision = seen->revision;
    return hold(follower, lead, seen->value, incarnation);
}

static tow_status refresh(struct tow_follower *follower, struct tow_lead *lead)
{
    struct tow_sighting seen;
    tow_status status = tow_store_look(follower->store, &lead->place, true, &seen);
    if (status == TOW_OK)
        status = apply(follower, lead, &seen);
    free(seen.value.data);
    if (status == TOW_ERR_IO || status == TOW_ERR_CANCELED || status == TOW_ERR_NO_MEMORY) {
        tow_leads_mark_stale(&follower->leads, lead);
        return status;
    }
    if (status != TOW_PENDING)
        tow_lead_settle(lead, follower->ledger, status);
    return TOW_OK;
}

tow_status tow_follower_work(struct tow_follower *follower)
{
    /* The watch may mark more meanwhile, and those wait for the next call. */
    struct tow_chain *stale = &follower->leads.stale, *last = stale->prev, *node = NULL;
    tow_status status = TOW_OK;
    while (status == TOW_OK && node != last && (node = tow_chain_pop(stale))) {
        status = refresh(follower, TOW_CONTAINER(node, struct tow_lead, stale_node));
        follower->tend_at = 0;
    }
    return status;
}

void tow_follower_give_up(struct tow_follower *follower, const struct tow_fault *fault)
{
    tow_chain_each (node, &follower->leads.all) {
        if (tow_lead_of(node)->waiters)
            tow_lead_settle(tow_lead_of(node), follower->ledger, tow_fault_raise(fault));
    }
    follower->tend_at = 0;
}

/* Returns when to call it again. */
static uint64_t ping(struct tow_follower *follower, struct tow_lead *lead, uint64_t now)
{
    if (now < lead->ping_at)
        return lead->ping_at;
    tow_status status = tow_peer_ping_step(
        follower->agent, lead->peer, lead->incarnation ? &lead->incarnation : NULL, &lead->ping, 0);
    if (status == TOW_PENDING)
        return lead->ping_at = now + ANSWER_POLL_NS;
    lead->ping = 0;
    /* A shortage, here or there, does not mean that the peer has gone. */
    if (status == TOW_OK || status == TOW_ERR_LIMIT || status == TOW_ERR_NO_MEMORY)
        return lead->ping_at = now + PING_EVERY_NS;
    let_go(follower, lead, "has left etcd and does not answer");
    tow_leads_mark_stale(&follower->leads, lead);
    return TOW_NEVER;
}

static void sweep(struct tow_leads *leads)
{
    size_t dropped = 0;
    tow_chain_each (node, &leads->all)
        dropped += tow_lead_of(node)->state == TOW_LEAD_DROPPED;
    tow_chain_each (node, &leads->all) {
        struct tow_lead *lead = tow_lead_of(node);
        if (lead->state == TOW_LEAD_DROPPED && dropped > DROPPED_MAX) {
            lead->state = TOW_LEAD_UNWANTED;
            dropped--;
        }
        if (lead->state == TOW_LEAD_UNWANTED && !lead->waiters)
            tow_leads_remove(leads, lead);
    }
}

uint64_t tow_follower_tend(struct tow_follower *follower, const struct tow_fault *outage)
{
    uint64_t now = tow_now();
    if (now >= tow_max(follower->tend_at, follower->tended_at + TEND_GAP_NS)) {
        uint64_t next = TOW_NEVER, wait_ns = follower->store->options->wait_ns;
        tow_chain_each (node, &follower->leads.all) {
            struct tow_lead *lead = tow_lead_of(node);
            if (lead->waiters)
                next = tow_min(next, tow_lead_expire(lead, follower->ledger, outage, wait_ns, now));
            if (lead->missing && is_held(lead))
                next = tow_min(next, ping(follower, lead, now));
        }
        sweep(&follower->leads);
        follower->tended_at = now;
        follower->tend_at = next;
    }
    return tow_max(follower->tend_at, follower->tended_at + TEND_GAP_NS);
}
