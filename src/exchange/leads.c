#include "exchange/leads.h"

#include "base/codec.h"
#include "base/log.h"
#include "exchange/cipher.h"
#include "towline/peer.h"

/* The indexes are by a hash of the key, which stands for a range's space. */
static struct tow_range range_of(const void *key, size_t size)
{
    return (struct tow_range){tow_crc32c(0, key, size), 0, 1};
}

static struct tow_range *search(const struct tow_ranges *index, const void *key, size_t size,
                                tow_range_visit visit, void *arg)
{
    struct tow_range range = range_of(key, size);
    return tow_ranges_overlapping(index, range.space, range.start, range.end, visit, arg);
}

void tow_leads_init(struct tow_leads *leads)
{
    *leads = (struct tow_leads){0};
    tow_chain_init(&leads->all);
    tow_chain_init(&leads->stale);
}

static bool has_marker(struct tow_range *range, void *marker)
{
    return strcmp(TOW_CONTAINER(range, struct tow_lead, by_marker)->place.marker, marker) == 0;
}

static bool has_place(struct tow_range *range, void *arg)
{
    const struct tow_place *own = &TOW_CONTAINER(range, struct tow_lead, by_key)->place;
    const struct tow_place *wanted = arg;
    return strcmp(own->key, wanted->key) == 0 && strcmp(own->marker, wanted->marker) == 0;
}

/* Takes over `place`. NULL if memory has run out. */
static struct tow_lead *find_or_add(struct tow_leads *leads, const char *peer,
                                    struct tow_place place)
{
    struct tow_range *found =
        search(&leads->by_key, place.key, strlen(place.key), has_place, &place);
    size_t size = strlen(peer) + 1;
    struct tow_lead *lead = found ? NULL : calloc(1, sizeof(*lead) + size);
    if (!lead) {
        free(place.marker);
        return found ? TOW_CONTAINER(found, struct tow_lead, by_key) : NULL;
    }
    memcpy(lead->peer, peer, size);
    lead->place = place;
    lead->by_key = range_of(place.key, strlen(place.key));
    lead->by_marker = range_of(place.marker, strlen(place.marker));
    tow_chain_init(&lead->stale_node);
    tow_chain_init(&lead->siblings);
    found = search(&leads->by_marker, place.marker, strlen(place.marker), has_marker, place.marker);
    if (found)
        tow_chain_append(&TOW_CONTAINER(found, struct tow_lead, by_marker)->siblings,
                         &lead->siblings);
    tow_chain_append(&leads->all, &lead->node);
    tow_ranges_insert(&leads->by_key, &lead->by_key);
    tow_ranges_insert(&leads->by_marker, &lead->by_marker);
    return lead;
}

void tow_leads_ask(struct tow_leads *leads, struct tow_ledger *ledger, const char *peer,
                   struct tow_place place)
{
    struct tow_lead *lead = find_or_add(leads, peer, place);
    if (!lead) {
        tow_ledger_settle(ledger, 1, tow_fail_memory());
        return;
    }
    tow_leads_mark_stale(leads, lead);
    lead->waiters++;
    lead->asked_at = tow_now();
}

void tow_leads_remove(struct tow_leads *leads, struct tow_lead *lead)
{
    tow_chain_remove(&lead->node);
    tow_chain_remove(&lead->stale_node);
    tow_chain_remove(&lead->siblings);
    tow_ranges_remove(&leads->by_key, &lead->by_key);
    tow_ranges_remove(&leads->by_marker, &lead->by_marker);
    free(lead->place.marker);
    free(lead);
}

void tow_leads_close(struct tow_leads *leads, struct tow_ledger *ledger)
{
    tow_chain_each (node, &leads->all) {
        tow_ledger_settle(ledger, tow_lead_of(node)->waiters, TOW_OK);
        tow_leads_remove(leads, tow_lead_of(node));
    }
}

void tow_leads_mark_stale(struct tow_leads *leads, struct tow_lead *lead)
{
    if (tow_chain_empty(&lead->stale_node))
        tow_chain_append(&leads->stale, &lead->stale_node);
}

struct visitor {
    tow_bytes key;
    void (*visit)(struct tow_lead *lead, void *arg);
    void *arg;
};

static bool visit_by_key(struct tow_range *range, void *arg)
{
    const struct visitor *visitor = arg;
    struct tow_lead *lead = TOW_CONTAINER(range, struct tow_lead, by_key);
    if (tow_key_is(visitor->key, lead->place.key))
        visitor->visit(lead, visitor->arg);
    return false;
}

static bool visit_by_marker(struct tow_range *range, void *arg)
{
    const struct visitor *visitor = arg;
    struct tow_lead *lead = TOW_CONTAINER(range, struct tow_lead, by_marker);
    if (tow_key_is(visitor->key, lead->place.marker))
        visitor->visit(lead, visitor->arg);
    return false;
}

void tow_leads_visit(struct tow_leads *leads, tow_bytes key,
                     void (*visit)(struct tow_lead *lead, void *arg), void *arg)
{
    struct visitor visitor = {key, visit, arg};
    search(&leads->by_key, key.data, key.size, visit_by_key, &visitor);
    search(&leads->by_marker, key.data, key.size, visit_by_marker, &visitor);
}

tow_status tow_lead_verify(const struct tow_lead *lead, const tow_agent *agent, tow_bytes *value,
                           uint64_t *incarnation)
{
    char name[TOW_NAME_MAX + 1];
    tow_status status = tow_value_decrypt(agent, lead->place.key, value);
    if (status == TOW_OK)
        status = tow_metadata_identify(value->data, value->size, name, incarnation);
    if (status == TOW_OK && strcmp(name, lead->peer) != 0)
        return tow_fail(TOW_ERR_BAD_DATA, "its key holds the metadata of \"%s\"", name);
    return status;
}

tow_status tow_lead_load(const struct tow_lead *lead, tow_agent *agent, tow_bytes blob)
{
    tow_status status = tow_peer_load(agent, blob.data, blob.size, NULL);
    const struct tow_lead *other = lead;
    while (status == TOW_ERR_NOT_FOUND && (other = tow_lead_sibling(other)) != lead) {
        if (other->waiters)
            return TOW_PENDING;
    }
    return status;
}

void tow_lead_settle(struct tow_lead *lead, struct tow_ledger *ledger, tow_status status)
{
    if (status != TOW_OK)
        tow_set_error("cannot look up \"%s\", label \"%s\": %s", lead->peer, lead->place.label,
                      tow_last_error());
    if (status != TOW_OK && !lead->waiters)
        tow_log(TOW_LOG_INFO, "%s", tow_last_error());
    tow_ledger_settle(ledger, lead->waiters, status);
    lead->waiters = 0;
}

uint64_t tow_lead_expire(struct tow_lead *lead, struct tow_ledger *ledger,
                         const struct tow_fault *outage, uint64_t wait_ns, uint64_t now)
{
    if (now < lead->asked_at + wait_ns)
        return lead->asked_at + wait_ns;
    if (outage->status != TOW_OK)
        tow_lead_settle(lead, ledger, tow_fault_raise(outage));
    else if (tow_chain_empty(&lead->stale_node))
        tow_lead_settle(
            lead, ledger,
            tow_fail(TOW_ERR_NOT_FOUND, "it was not published within %lu ms", wait_ns / TOW_MS));
    return lead->waiters ? now : TOW_NEVER;
}
