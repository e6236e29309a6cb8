#include "exchange/follower.h"

#include "base/log.h"
#include "exchange/seal.h"
#include "exchange/split.h"
#include "towline/peer.h"

#include <stdlib.h>
#include <string.h>

/* How many labels of dropped peers are watched for their return. */
enum {
    DROPPED_MAX = 4096
};

enum state {
    UNWANTED, /* never loaded, or no longer followed */
    HELD,     /* `incarnation` was loaded from this key, which still holds it */
    DROPPED
};

/* One label of one peer. An event only marks it stale: what counts is what a read then finds. */
struct lead {
    struct tow_chain link;
    struct tow_place place;
    enum state state;
    uint64_t incarnation;
    bool stale;
    bool marked; /* there was a marker when it was loaded */
    int64_t marker_lease;
    unsigned waiters;
    uint64_t asked_at;
    char peer[];
};

static struct lead *lead_of(const struct tow_chain *link)
{
    return TOW_CONTAINER(link, struct lead, link);
}

static bool are_siblings(const struct lead *a, const struct lead *b)
{
    return a != b && strcmp(a->peer, b->peer) == 0;
}

static void settle(struct tow_follower *follower, struct lead *lead, tow_status status)
{
    if (status != TOW_OK)
        tow_set_error("cannot look up \"%s\", label \"%s\": %s", lead->peer,
                      lead->place.key + strlen(lead->place.marker), tow_last_error());
    if (status != TOW_OK && !lead->waiters)
        tow_log(TOW_LOG_INFO, "%s", tow_last_error());
    tow_ledger_settle(follower->ledger, lead->waiters, status);
    lead->waiters = 0;
}

static struct lead *find_or_add(struct tow_follower *follower, const char *peer, const char *key)
{
    tow_chain_each (link, &follower->leads) {
        if (strcmp(lead_of(link)->peer, peer) == 0 && strcmp(lead_of(link)->place.key, key) == 0)
            return lead_of(link);
    }
    size_t size = strlen(peer) + 1;
    struct lead *lead = calloc(1, sizeof(*lead) + size);
    if (lead) {
        memcpy(lead->peer, peer, size);
        tow_chain_append(&follower->leads, &lead->link);
    }
    return lead;
}

void tow_follower_add(struct tow_follower *follower, const char *peer, struct tow_place place)
{
    struct lead *lead = find_or_add(follower, peer, place.key);
    if (!lead) {
        free(place.marker);
        tow_ledger_settle(follower->ledger, 1, tow_fail_memory());
        return;
    }
    free(lead->place.marker);
    lead->place = place;
    lead->stale = true;
    lead->waiters++;
    lead->asked_at = tow_now();
}

static bool concerns(const struct lead *lead, const struct tow_change *change)
{
    if (!change || tow_change_is(change, lead->place.key))
        return true;
    /* Every publish rewrites the marker, which is news only if its owner has changed. */
    return tow_change_is(change, lead->place.marker) &&
           (change->deleted || lead->state != HELD || !lead->marked ||
            change->lease != lead->marker_lease);
}

void tow_follower_notice(struct tow_follower *follower, const struct tow_change *change)
{
    tow_chain_each (link, &follower->leads)
        lead_of(link)->stale |= concerns(lead_of(link), change);
}

bool tow_follower_has_work(const struct tow_follower *follower)
{
    tow_chain_each (link, &follower->leads) {
        if (lead_of(link)->stale)
            return true;
    }
    return false;
}

struct kin {
    bool held, held_alike, awaited;
};

static struct kin survey(const struct tow_follower *follower, const struct lead *lead)
{
    struct kin kin = {0};
    tow_chain_each (link, &follower->leads) {
        const struct lead *other = lead_of(link);
        if (!are_siblings(lead, other))
            continue;
        kin.held |= other->state == HELD;
        kin.held_alike |= other->state == HELD && other->incarnation == lead->incarnation;
        kin.awaited |= other->waiters > 0;
    }
    return kin;
}

/* The key no longer holds the incarnation that was loaded from it. */
static void let_go(struct tow_follower *follower, struct lead *lead)
{
    lead->state = DROPPED;
    struct kin kin = survey(follower, lead);
    /* NIXL's partial metadata has no incarnation: it goes with the blob that has the connection. */
    if (kin.held_alike || !lead->incarnation)
        return;
    tow_chain_each (link, &follower->leads) {
        struct lead *other = lead_of(link);
        if (other->state == HELD && !other->incarnation && are_siblings(lead, other))
            other->state = DROPPED;
    }
    kin = survey(follower, lead);
    if (tow_peer_invalidate_incarnation(follower->agent, lead->peer, lead->incarnation) == TOW_OK) {
        tow_log(TOW_LOG_INFO, "dropped \"%s\", whose keys have left etcd", lead->peer);
        return;
    }
    /* The caller has invalidated or replaced this peer, and would not expect it back. */
    tow_chain_each (link, &follower->leads) {
        struct lead *other = lead_of(link);
        if (!kin.held && (other == lead || are_siblings(lead, other)))
            other->state = UNWANTED;
    }
}

static tow_status hold(struct tow_follower *follower, struct lead *lead, tow_bytes blob,
                       uint64_t incarnation)
{
    struct kin kin = survey(follower, lead);
    /* Unasked, it neither reloads a peer nor replaces one that the caller has loaded itself. */
    bool load = lead->waiters ||
                (lead->state == DROPPED &&
                 (kin.held || tow_peer_check(follower->agent, lead->peer, NULL) != TOW_OK));
    tow_status status = load ? tow_peer_load(follower->agent, blob.data, blob.size, NULL) : TOW_OK;
    /* A partial blob needs the one with the connection, and is tried again once that has come. */
    if (status == TOW_ERR_NOT_FOUND && kin.awaited)
        return TOW_PENDING;
    if (status != TOW_OK)
        return status;
    tow_chain_each (link, &follower->leads) {
        struct lead *other = lead_of(link);
        other->stale |= load && other->state != HELD && are_siblings(lead, other);
    }
    lead->state = HELD;
    lead->incarnation = incarnation;
    return TOW_OK;
}

/* A label that an earlier agent of the name has left behind holds another lease than the marker. */
static bool is_current(const struct lead *lead, const struct tow_sighting *seen)
{
    return seen->value.size && seen->lease == seen->marker_lease &&
           (seen->marked || !lead->marked || lead->waiters);
}

static tow_status identify(const struct lead *lead, tow_bytes blob, uint64_t *incarnation)
{
    char name[TOW_NAME_MAX + 1];
    tow_status status = tow_metadata_identify(blob.data, blob.size, name, incarnation);
    if (status == TOW_OK && strcmp(name, lead->peer) != 0)
        return tow_fail(TOW_ERR_BAD_DATA, "its key holds the metadata of \"%s\"", name);
    return status;
}

/* TOW_PENDING if there is nothing to load yet. */
static tow_status apply(struct tow_follower *follower, struct lead *lead, struct tow_sighting *seen)
{
    uint64_t incarnation = 0;
    tow_status status = TOW_PENDING;
    if (is_current(lead, seen)) {
        status = tow_split_join(follower->store, &seen->value);
        if (status != TOW_OK)
            return status;
        status = tow_unseal(follower->agent, lead->place.key, &seen->value);
        if (status == TOW_OK)
            status = identify(lead, seen->value, &incarnation);
    }
    if (status == TOW_ERR_NO_MEMORY)
        return status;
    if (lead->state == HELD && (status != TOW_OK || incarnation != lead->incarnation))
        let_go(follower, lead);
    if (status != TOW_OK || (lead->state == UNWANTED && !lead->waiters))
        return status;
    lead->marked = seen->marked;
    lead->marker_lease = seen->marker_lease;
    return hold(follower, lead, seen->value, incarnation);
}

static tow_status refresh(struct tow_follower *follower, struct lead *lead)
{
    struct tow_sighting seen;
    lead->stale = false; /* first, since the watch may mark it again meanwhile */
    tow_status status = tow_store_look(follower->store, &lead->place, true, &seen);
    if (status == TOW_OK)
        status = apply(follower, lead, &seen);
    free(seen.value.data);
    if (status == TOW_ERR_IO || status == TOW_ERR_CANCELED || status == TOW_ERR_NO_MEMORY) {
        lead->stale = true;
        return status;
    }
    if (status != TOW_PENDING)
        settle(follower, lead, status);
    return TOW_OK;
}

tow_status tow_follower_work(struct tow_follower *follower)
{
    tow_chain_each (link, &follower->leads) {
        tow_status status = lead_of(link)->stale ? refresh(follower, lead_of(link)) : TOW_OK;
        if (status != TOW_OK)
            return status;
    }
    return TOW_OK;
}

static void free_lead(struct lead *lead)
{
    tow_chain_remove(&lead->link);
    free(lead->place.marker);
    free(lead);
}

static void sweep(struct tow_follower *follower)
{
    size_t dropped = 0;
    tow_chain_each (link, &follower->leads)
        dropped += lead_of(link)->state == DROPPED;
    tow_chain_each (link, &follower->leads) {
        struct lead *lead = lead_of(link);
        if (lead->state == DROPPED && dropped > DROPPED_MAX) {
            lead->state = UNWANTED;
            dropped--;
        }
        if (lead->state == UNWANTED && !lead->waiters)
            free_lead(lead);
    }
}

uint64_t tow_follower_expire(struct tow_follower *follower, const struct tow_fault *outage)
{
    uint64_t wait_ns = follower->store->options->wait_ns, now = tow_now(), next = TOW_NEVER;
    tow_chain_each (link, &follower->leads) {
        struct lead *lead = lead_of(link);
        if (!lead->waiters)
            continue;
        if (now < lead->asked_at + wait_ns)
            next = tow_min(next, lead->asked_at + wait_ns);
        else if (outage->status != TOW_OK)
            settle(follower, lead, tow_fault_raise(outage));
        else if (!lead->stale)
            settle(follower, lead,
                   tow_fail(TOW_ERR_NOT_FOUND, "it was not published within %lu ms",
                            wait_ns / TOW_MS));
    }
    sweep(follower);
    return next;
}

void tow_follower_close(struct tow_follower *follower)
{
    tow_chain_each (link, &follower->leads) {
        tow_ledger_settle(follower->ledger, lead_of(link)->waiters, TOW_OK);
        free_lead(lead_of(link));
    }
}
