/* A lead is a key in a store that an agent looks up or follows. It is found by key or by peer. */
#pragma once

#include "base/chain.h"
#include "base/ranges.h"
#include "exchange/ledger.h"
#include "exchange/place.h"
#include "towline/agent.h"

enum tow_lead_state {
    TOW_LEAD_UNWANTED, /* never loaded, or no longer followed */
    TOW_LEAD_HELD,     /* `incarnation` was loaded from this key */
    TOW_LEAD_DROPPED
};

/* One label of one peer. An event from the store only marks the lead stale, and a read of its key
 * then decides. */
struct tow_lead {
    struct tow_chain node, stale_node;
    struct tow_chain siblings; /* a ring of the peer's labels, with no head */
    struct tow_range by_key, by_marker;
    struct tow_place place;
    unsigned waiters; /* lookups that are yet to be settled */
    uint64_t asked_at;

    /* From here on, all but `peer` is for following a peer in etcd after its lookup. */
    enum tow_lead_state state;
    uint64_t incarnation;

    /* The peer's marker and the key's revision, as they were when the key was last read whole. */
    bool marked;
    int64_t marker_lease, revision;
    bool withdrawn;          /* the peer has unpublished its keys on purpose */
    int64_t withdrawn_lease; /* of the last withdrawal, which may overtake a read of its keys */

    /* The lead is held, but its key has gone for no known reason. The peer stays while it answers
     * pings. */
    bool missing;
    uint64_t ping, ping_at;

    char peer[];
};

struct tow_leads {
    struct tow_chain all, stale;
    struct tow_ranges by_key, by_marker;
};

static inline struct tow_lead *tow_lead_of(const struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_lead, node);
}

/* The peer's next label, which in the end is `lead` again. */
static inline struct tow_lead *tow_lead_sibling(const struct tow_lead *lead)
{
    return TOW_CONTAINER(lead->siblings.next, struct tow_lead, siblings);
}

void tow_leads_init(struct tow_leads *leads);

/* Adds a lookup to the lead of `place`, which it takes over, and marks that lead stale. */
void tow_leads_ask(struct tow_leads *leads, struct tow_ledger *ledger, const char *peer,
                   struct tow_place place);

void tow_leads_remove(struct tow_leads *leads, struct tow_lead *lead);

/* Removes every lead, and ends its lookups without a failure. */
void tow_leads_close(struct tow_leads *leads, struct tow_ledger *ledger);

void tow_leads_mark_stale(struct tow_leads *leads, struct tow_lead *lead);

/* Calls `visit` on each lead whose key or marker is `key`. It may not add or remove any. */
void tow_leads_visit(struct tow_leads *leads, tow_bytes key,
                     void (*visit)(struct tow_lead *lead, void *arg), void *arg);

/* Decrypts what the lead's key holds, and checks that it is the peer's metadata. */
tow_status tow_lead_verify(const struct tow_lead *lead, const tow_agent *agent, tow_bytes *value,
                           uint64_t *incarnation);

/* Loads a verified blob. A partial blob needs the blob with the connection, so it gives TOW_PENDING
 * if that is missing while another label of the peer is being looked up. */
tow_status tow_lead_load(const struct tow_lead *lead, tow_agent *agent, tow_bytes blob);

/* Ends the lead's lookups with `status`. */
void tow_lead_settle(struct tow_lead *lead, struct tow_ledger *ledger, tow_status status);

/* Fails the lead's lookups if they have waited for `wait_ns`. Returns when to call again. */
uint64_t tow_lead_expire(struct tow_lead *lead, struct tow_ledger *ledger,
                         const struct tow_fault *outage, uint64_t wait_ns, uint64_t now);
