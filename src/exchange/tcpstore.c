/* torch's TCPStore as a store: its keys, and the loop of its thread. */
#include "exchange/clerk.h"

#include "exchange/outage.h"
#include "exchange/tcpstore_announcer.h"
#include "exchange/tcpstore_seeker.h"

struct tcpstore {
    struct tow_line line;
    struct tow_announcer announcer;
    struct tow_seeker seeker;
    struct tow_outage outage;
    bool seeks_first;
};

/* The key is NIXL's. Its first slash is the one that torch's own clients put before every key. */
static tow_status locate(struct tow_place *place, const struct tow_options *options,
                         const char *agent, const char *label)
{
    if (asprintf(&place->marker, "%s%c%s%c/nixl/agents/%s/%s/NULL_AGENT", agent, '\0', label, '\0',
                 label, agent) < 0) {
        place->marker = NULL;
        return tow_fail_memory();
    }
    place->label = place->marker + strlen(agent) + 1;
    place->key = place->label + strlen(label) + 1;
    return TOW_OK;
}

static void take(void *state, const struct tow_order *order)
{
    struct tcpstore *store = state;
    if (order->verb == TOW_PUBLISH)
        tow_announcer_add(&store->announcer, order->place, order->blob);
    else if (order->verb == TOW_LOOK_UP)
        tow_seeker_add(&store->seeker, order->name, order->place);
    else
        tow_announcer_clear(&store->announcer);
}

static uint64_t next_work(const struct tcpstore *store)
{
    uint64_t due = tow_min(tow_announcer_next(&store->announcer), tow_seeker_next(&store->seeker));
    return tow_max(due, store->outage.resume_at);
}

/* After a failure the announcer and the seeker swap turns, so that neither keeps the other from the
 * store. */
static void work(struct tcpstore *store)
{
    tow_status status = store->seeks_first ? tow_seeker_work(&store->seeker) : TOW_OK;
    if (status == TOW_OK)
        status = tow_announcer_work(&store->announcer);
    if (status == TOW_OK && !store->seeks_first)
        status = tow_seeker_work(&store->seeker);
    store->seeks_first = status != TOW_OK && !store->seeks_first;
    tow_outage_note(&store->outage, status);
}

static void serve(void *state)
{
    struct tcpstore *store = state;
    struct tow_clerk *clerk = store->line.clerk;
    for (tow_clerk_take_orders(clerk); !clerk->stopping;) {
        if (tow_now() >= next_work(store))
            work(store);
        uint64_t expiry = tow_waiters_expire(&store->announcer.waiters, &store->outage.fault);
        expiry = tow_min(expiry, tow_seeker_expire(&store->seeker, &store->outage.fault));
        /* A query may have swallowed the wake-up, so the queue is checked just before sleeping. */
        if (!tow_clerk_take_orders(clerk) && !clerk->stopping)
            tow_line_sleep(&store->line, tow_min(expiry, next_work(store)));
    }
    tow_clerk_take_orders(clerk);
    store->line.end_by = tow_now() + TOW_FAREWELL_NS;
    tow_leads_close(&store->seeker.leads, clerk->ledger);
    tow_announcer_close(&store->announcer);
}

static tow_status open_store(struct tow_clerk *clerk, void **state)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, tow_clerks_stop_at_exit);
    struct tcpstore *store = calloc(1, sizeof(*store));
    if (!store)
        return tow_fail_memory();
    tow_line_init(&store->line, clerk);
    tow_announcer_init(&store->announcer, &store->line);
    tow_seeker_init(&store->seeker, &store->line);
    *state = store;
    return TOW_OK;
}

static void close_store(void *state)
{
    struct tcpstore *store = state;
    tow_line_free(&store->line);
    free(store);
}

const struct tow_store_kind tow_tcpstore_kind = {.thread_name = "tow-tcpstore",
                                                 .locate = locate,
                                                 .open = open_store,
                                                 .serve = serve,
                                                 .take = take,
                                                 .close = close_store};
