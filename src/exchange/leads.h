/* The keys in etcd that an agent follows, found by key or by peer. */
#ifndef TOW_EXCHANGE_LEADS_H
#define TOW_EXCHANGE_LEADS_H

#include "base/chain.h"
#include "base/ranges.h"
#include "exchange/store.h"

enum tow_lead_state {
    TOW_LEAD_UNWANTED, /* never loaded, or no longer followed */
    TOW_LEAD_HELD,     /* `incarnation` was loaded from this key */
    TOW_LEAD_DROPPED
};

/* One label of one peer. An event only marks it stale: what counts is what a read then finds. */
struct tow_lead {
    struct tow_chain link, stale_link;
    struct tow_chain siblings; /* a ring of the peer's labels, with no head */
    struct tow_range by_key, by_marker;
    struct tow_place place;

    enum tow_lead_state state;
    uint64_t incarnation;
    unsigned waiters;
    uint64_t asked_at;

    /* As they were when it was last found whole. */
    bool marked;
    int64_t marker_lease, revision;
    bool withdrawn;          /* their owner has taken them back on purpose */
    int64_t withdrawn_lease; /* of the last withdrawal, which may overtake a read of its keys */

    /* A held lead whose key has gone for no known reason. The peer stays while it answers. */
    bool missing;
    uint64_t ping, ping_at;

    char peer[];
};

struct tow_leads {
    struct tow_chain all, stale;
    struct tow_ranges by_key, by_marker;
};

static inline struct tow_lead *tow_lead_of(const struct tow_chain *link)
{
    return TOW_CONTAINER(link, struct tow_lead, link);
}

/* The peer's next label, which in the end is `lead` again. */
static inline struct tow_lead *tow_lead_sibling(const struct tow_lead *lead)
{
    return TOW_CONTAINER(lead->siblings.next, struct tow_lead, siblings);
}

void tow_leads_init(struct tow_leads *leads);

/* Finds or makes the lead, and takes over `place`. NULL if memory has run out. */
struct tow_lead *tow_leads_get(struct tow_leads *leads, const char *peer, struct tow_place place);
void tow_leads_remove(struct tow_leads *leads, struct tow_lead *lead);

void tow_leads_mark_stale(struct tow_leads *leads, struct tow_lead *lead);

/* Calls `visit` on each lead whose key or marker is `key`. It may not add or remove any. */
void tow_leads_visit(struct tow_leads *leads, tow_bytes key,
                     void (*visit)(struct tow_lead *lead, void *arg), void *arg);

#endif
