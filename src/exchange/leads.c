#include "exchange/leads.h"

#include "base/codec.h"

#include <stdlib.h>
#include <string.h>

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

struct tow_lead *tow_leads_get(struct tow_leads *leads, const char *peer, struct tow_place place)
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
    tow_chain_init(&lead->stale_link);
    tow_chain_init(&lead->siblings);
    found = search(&leads->by_marker, place.marker, strlen(place.marker), has_marker, place.marker);
    if (found)
        tow_chain_append(&TOW_CONTAINER(found, struct tow_lead, by_marker)->siblings,
                         &lead->siblings);
    tow_chain_append(&leads->all, &lead->link);
    tow_ranges_insert(&leads->by_key, &lead->by_key);
    tow_ranges_insert(&leads->by_marker, &lead->by_marker);
    return lead;
}

void tow_leads_remove(struct tow_leads *leads, struct tow_lead *lead)
{
    tow_chain_remove(&lead->link);
    tow_chain_remove(&lead->stale_link);
    tow_chain_remove(&lead->siblings);
    tow_ranges_remove(&leads->by_key, &lead->by_key);
    tow_ranges_remove(&leads->by_marker, &lead->by_marker);
    free(lead->place.marker);
    free(lead);
}

void tow_leads_mark_stale(struct tow_leads *leads, struct tow_lead *lead)
{
    if (tow_chain_empty(&lead->stale_link))
        tow_chain_append(&leads->stale, &lead->stale_link);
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
    if (tow_etcd_key_is(visitor->key, lead->place.key))
        visitor->visit(lead, visitor->arg);
    return false;
}

static bool visit_by_marker(struct tow_range *range, void *arg)
{
    const struct visitor *visitor = arg;
    struct tow_lead *lead = TOW_CONTAINER(range, struct tow_lead, by_marker);
    if (tow_etcd_key_is(visitor->key, lead->place.marker))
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
