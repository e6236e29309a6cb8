#include "exchange/tcpstore_seeker.h"

#include "exchange/tcpstore_query.h"

#define POLL_LEAST_NS TOW_MS
#define POLL_MOST_NS (100 * TOW_MS)

void tow_seeker_init(struct tow_seeker *seeker, struct tow_line *line)
{
    *seeker = (struct tow_seeker){.line = line};
    tow_leads_init(&seeker->leads);
}

void tow_seeker_add(struct tow_seeker *seeker, const char *peer, struct tow_place place)
{
    if (tow_chain_empty(&seeker->leads.all))
        seeker->poll_at = seeker->busy_since = tow_now();
    tow_leads_ask(&seeker->leads, seeker->line->clerk->ledger, peer, place);
}

uint64_t tow_seeker_next(const struct tow_seeker *seeker)
{
    if (!tow_chain_empty(&seeker->leads.stale))
        return 0;
    return tow_chain_empty(&seeker->leads.all) ? TOW_NEVER : seeker->poll_at;
}

/* TOW_PENDING if there is nothing to load yet. */
static tow_status load(const struct tow_lead *lead, tow_agent *agent, tow_bytes *value)
{
    if (value->size == 0)
        return TOW_PENDING;
    bool may_be_growing = value->size % TOW_QUERY_PIECE == 0;
    tow_status status = tow_lead_verify(lead, agent, value, NULL);
    if (status == TOW_OK)
        return tow_lead_load(lead, agent, *value);
    return may_be_growing ? TOW_PENDING : status;
}

static tow_status fetch(struct tow_seeker *seeker, struct tow_lead *lead)
{
    const struct tow_clerk *clerk = seeker->line->clerk;
    tow_bytes value;
    tow_status status = tow_query_get(seeker->line, lead->place.key, &value);
    if (status != TOW_OK && status != TOW_ERR_LIMIT) {
        /* It goes last, so that a key which always fails does not hold up the others. */
        tow_leads_mark_stale(&seeker->leads, lead);
        return status;
    }
    if (status == TOW_OK)
        status = load(lead, clerk->agent, &value);
    free(value.data);
    if (status != TOW_PENDING) {
        tow_lead_settle(lead, clerk->ledger, status);
        tow_leads_remove(&seeker->leads, lead);
    }
    return TOW_OK;
}

/* There must be a stale lead. */
static tow_status read_batch(struct tow_seeker *seeker)
{
    struct tow_chain *stale = &seeker->leads.stale;
    const char *keys[TOW_QUERY_BATCH];
    size_t count = 0;
    const struct tow_chain *next = stale->next;
    do
        keys[count++] = TOW_CONTAINER(next, struct tow_lead, stale_node)->place.key;
    while ((next = next->next) != stale && count < TOW_QUERY_BATCH);
    bool exists[TOW_QUERY_BATCH];
    tow_status status = tow_query_check(seeker->line, keys, count, exists);
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        struct tow_chain *node = tow_chain_pop(stale);
        if (exists[i])
            status = fetch(seeker, TOW_CONTAINER(node, struct tow_lead, stale_node));
    }
    return status;
}

/* The pause grows with the wait. It also grows with the time that the last round took, which spares
 * a store that many agents are polling. */
static void schedule_poll(struct tow_seeker *seeker, uint64_t round_began)
{
    uint64_t now = tow_now();
    uint64_t pause = tow_min(POLL_LEAST_NS + (now - seeker->busy_since) / 8, POLL_MOST_NS);
    seeker->poll_at = now + tow_max(pause, tow_min(4 * (now - round_began), TOW_SECOND));
}

tow_status tow_seeker_work(struct tow_seeker *seeker)
{
    uint64_t began = tow_now();
    bool polls = began >= seeker->poll_at;
    if (polls) {
        tow_chain_each (node, &seeker->leads.all)
            tow_leads_mark_stale(&seeker->leads, tow_lead_of(node));
    }
    tow_status status = TOW_OK;
    while (status == TOW_OK && !tow_chain_empty(&seeker->leads.stale))
        status = read_batch(seeker);
    if (status == TOW_OK && polls)
        schedule_poll(seeker, began);
    return status;
}

uint64_t tow_seeker_expire(struct tow_seeker *seeker, const struct tow_fault *outage)
{
    const struct tow_clerk *clerk = seeker->line->clerk;
    uint64_t now = tow_now(), next = TOW_NEVER, wait_ns = clerk->options->tcpstore.timeout_ns;
    tow_chain_each (node, &seeker->leads.all) {
        struct tow_lead *lead = tow_lead_of(node);
        next = tow_min(next, tow_lead_expire(lead, clerk->ledger, outage, wait_ns, now));
        if (!lead->waiters)
            tow_leads_remove(&seeker->leads, lead);
    }
    return next;
}
