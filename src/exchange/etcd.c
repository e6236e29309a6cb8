/* etcd as a store: the loop of its thread. */
#include "exchange/clerk.h"

#include "exchange/follower.h"
#include "exchange/grpc.h"
#include "exchange/outage.h"
#include "exchange/publisher.h"

#include <openssl/crypto.h>

struct tow_etcd {
    struct tow_clerk *clerk;
    struct tow_store store;
    struct tow_publisher publisher;
    struct tow_follower follower;
    bool watches_puts;
    struct tow_outage outage;
    uint64_t watched_at;
};

static void notice(struct tow_etcd *etcd, const struct tow_change *change)
{
    tow_publisher_notice(&etcd->publisher, change);
    tow_follower_notice(&etcd->follower, change);
}

static void on_event(void *arg, const Etcd__Event *event)
{
    struct tow_etcd *etcd = arg;
    struct tow_change change;
    notice(etcd, tow_change_read(&change, etcd->store.options->space, event) ? &change : NULL);
}

static void take(void *state, const struct tow_order *order)
{
    struct tow_etcd *etcd = state;
    if (etcd->outage.fault.status == TOW_ERR_DENIED)
        etcd->outage.resume_at = 0;
    if (order->verb == TOW_PUBLISH)
        tow_publisher_add(&etcd->publisher, order->place, order->blob);
    else if (order->verb == TOW_LOOK_UP)
        tow_follower_add(&etcd->follower, order->name, order->place);
    else
        tow_publisher_clear(&etcd->publisher);
}

static bool follows(const struct tow_etcd *etcd)
{
    return !tow_chain_empty(&etcd->follower.leads.all);
}

static bool needs_watch(const struct tow_etcd *etcd)
{
    return follows(etcd) || !tow_chain_empty(&etcd->publisher.records);
}

static bool watch_is_right(const struct tow_etcd *etcd)
{
    if (!tow_etcd_watching(etcd->store.client))
        return !needs_watch(etcd);
    return needs_watch(etcd) && (etcd->watches_puts || !follows(etcd));
}

/* Watching first and then reading everything needs no revision, so that a compacted, restored or
 * wiped etcd is no special case. */
static tow_status mend_watch(struct tow_etcd *etcd)
{
    if (watch_is_right(etcd))
        return TOW_OK;
    tow_etcd_unwatch(etcd->store.client);
    if (!needs_watch(etcd))
        return TOW_OK;
    etcd->watches_puts = follows(etcd);
    tow_status status = tow_store_watch(&etcd->store, etcd->watches_puts);
    etcd->watched_at = tow_now();
    notice(etcd, NULL);
    return status;
}

static uint64_t next_work(const struct tow_etcd *etcd)
{
    /* A server that ends every watch at once must not make this spin. */
    if (needs_watch(etcd) && !tow_etcd_watching(etcd->store.client))
        return tow_max(etcd->outage.resume_at, etcd->watched_at + TOW_RETRY_LEAST_NS);
    if (etcd->outage.fault.status != TOW_OK || !watch_is_right(etcd) ||
        tow_publisher_has_work(&etcd->publisher) || tow_follower_has_work(&etcd->follower))
        return etcd->outage.resume_at;
    return etcd->store.lease ? etcd->store.renew_at : TOW_NEVER;
}

/* Unlike an outage, a denial does not pass by itself, so nobody waits for its end. Unless there is
 * a new order, etcd is asked again only as often as a lease is renewed: each login costs it a slow
 * hash of the password. */
static void note_denial(struct tow_etcd *etcd, bool stops_lookups)
{
    const struct tow_options *options = etcd->store.options;
    struct tow_outage *outage = &etcd->outage;
    outage->resume_at = tow_now() + tow_min(options->lease_ns / 4, options->timeout_ns);
    tow_waiters_settle(&etcd->publisher.waiters, tow_fault_raise(&outage->fault));
    if (stops_lookups)
        tow_follower_give_up(&etcd->follower, &outage->fault);
}

static void work(struct tow_etcd *etcd)
{
    tow_status status = tow_store_renew(&etcd->store);
    if (status == TOW_OK)
        status = mend_watch(etcd);
    bool can_read = status == TOW_OK;
    if (can_read) {
        /* An etcd that is out of space takes no writes, but lookups can go on. */
        struct tow_fault writing = {0};
        if ((status = tow_publisher_work(&etcd->publisher)) != TOW_OK)
            tow_fault_keep(&writing, status);
        if (status == TOW_OK || tow_etcd_watching(etcd->store.client))
            status = tow_follower_work(&etcd->follower);
        status = writing.status != TOW_OK ? tow_fault_raise(&writing) : status;
    }
    tow_outage_note(&etcd->outage, status);
    if (status == TOW_OK)
        tow_etcd_reset_patience(etcd->store.client);
    if (status == TOW_ERR_DENIED)
        note_denial(etcd, !can_read);
}

static void serve(void *state)
{
    struct tow_etcd *etcd = state;
    struct tow_clerk *clerk = etcd->clerk;
    struct tow_etcd_client *client = etcd->store.client;
    for (tow_clerk_take_orders(clerk); !clerk->stopping;) {
        if (tow_now() >= next_work(etcd)) {
            work(etcd);
            tow_waiters_expire(&etcd->publisher.waiters, &etcd->outage.fault);
        }
        uint64_t expiry = tow_follower_tend(&etcd->follower, &etcd->outage.fault);
        /* A call may have swallowed the wake-up, so the queue is checked just before sleeping. */
        if (!tow_clerk_take_orders(clerk) && !clerk->stopping)
            tow_etcd_sleep(client, tow_min(expiry, next_work(etcd)));
    }
    tow_clerk_take_orders(clerk);
    tow_etcd_wind_up(client, tow_now() + TOW_FAREWELL_NS);
    tow_leads_close(&etcd->follower.leads, clerk->ledger);
    tow_publisher_close(&etcd->publisher);
}

static void prepare_process(void)
{
    /* Exit handlers run in reverse, so OpenSSL's has to be registered first. */
    OPENSSL_init_crypto(OPENSSL_INIT_ADD_ALL_DIGESTS, NULL);
    tow_clerks_stop_at_exit();
}

static tow_status open_etcd(struct tow_clerk *clerk, void **state)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    tow_status status = tow_grpc_load();
    if (status != TOW_OK)
        return tow_fail(status, "etcd needs libcurl: %s", tow_last_error());
    pthread_once(&once, prepare_process);
    struct tow_etcd *etcd = calloc(1, sizeof(*etcd));
    if (!etcd)
        return tow_fail_memory();
    etcd->clerk = clerk;
    etcd->store.options = clerk->options;
    etcd->publisher =
        (struct tow_publisher){&etcd->store, {clerk->ledger, clerk->options->timeout_ns}};
    etcd->follower = (struct tow_follower){
        .agent = clerk->agent, .store = &etcd->store, .ledger = clerk->ledger};
    tow_chain_init(&etcd->publisher.records);
    tow_leads_init(&etcd->follower.leads);
    struct tow_etcd_owner owner = {clerk->wake_fd, &clerk->stopping, on_event, etcd};
    status = tow_etcd_create(clerk->options, owner, &etcd->store.client);
    if (status == TOW_OK)
        *state = etcd;
    else
        free(etcd);
    return status;
}

static void close_etcd(void *state)
{
    struct tow_etcd *etcd = state;
    tow_etcd_destroy(etcd->store.client);
    free(etcd);
}

const struct tow_store_kind tow_etcd_kind = {.thread_name = "tow-etcd",
                                             .locate = tow_store_locate,
                                             .open = open_etcd,
                                             .serve = serve,
                                             .take = take,
                                             .close = close_etcd};
