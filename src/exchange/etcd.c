#include "exchange/etcd.h"

#include "base/libcurl.h"
#include "base/log.h"
#include "base/os.h"
#include "exchange/follower.h"
#include "exchange/publisher.h"
#include "exchange/seal.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define RETRY_LEAST_NS (50 * TOW_MS)
#define RETRY_MOST_NS TOW_SECOND

enum verb {
    PUBLISH,
    LOOKUP,
    UNPUBLISH
};

struct order {
    struct tow_chain link;
    enum verb verb;
    struct tow_place place;
    tow_bytes blob;
    char name[];
};

struct tow_etcd {
    struct tow_chain link; /* in `running`, until the thread has been joined */
    pthread_t thread;
    int wake_fd;
    pthread_mutex_t lock;
    struct tow_chain orders;
    atomic_bool stopping; /* set under the lock */

    /* The thread's own. */
    struct tow_store store;
    struct tow_publisher publisher;
    struct tow_follower follower;
    bool watches_puts;
    struct tow_fault outage;
    uint64_t retry_ns, resume_at, watched_at;
};

static pthread_mutex_t running_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tow_chain running = {&running, &running};

static void notice(struct tow_etcd *etcd, const struct tow_change *change)
{
    tow_publisher_notice(&etcd->publisher, change);
    tow_follower_notice(&etcd->follower, change);
}

static void on_event(void *arg, const json_t *event)
{
    struct tow_etcd *etcd = arg;
    struct tow_change change;
    notice(etcd, tow_change_read(&change, etcd->store.options->space, event) ? &change : NULL);
    free(change.key.data);
}

static struct order *next_order(struct tow_etcd *etcd)
{
    pthread_mutex_lock(&etcd->lock);
    struct tow_chain *link = tow_chain_pop(&etcd->orders);
    pthread_mutex_unlock(&etcd->lock);
    return link ? TOW_CONTAINER(link, struct order, link) : NULL;
}

static bool take_orders(struct tow_etcd *etcd)
{
    bool any = false;
    for (struct order *order; (order = next_order(etcd)); any = true) {
        if (order->verb == PUBLISH)
            tow_publisher_add(&etcd->publisher, order->place, order->blob);
        else if (order->verb == LOOKUP)
            tow_follower_add(&etcd->follower, order->name, order->place);
        else
            tow_publisher_clear(&etcd->publisher);
        free(order);
    }
    return any;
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
    if (!tow_gateway_watching(etcd->store.gateway))
        return !needs_watch(etcd);
    return needs_watch(etcd) && (etcd->watches_puts || !follows(etcd));
}

/* Watching first and then reading everything needs no revision, so that a compacted, restored or
 * wiped etcd is no special case. */
static tow_status mend_watch(struct tow_etcd *etcd)
{
    if (watch_is_right(etcd))
        return TOW_OK;
    tow_gateway_unwatch(etcd->store.gateway);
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
    if (needs_watch(etcd) && !tow_gateway_watching(etcd->store.gateway))
        return tow_max(etcd->resume_at, etcd->watched_at + RETRY_LEAST_NS);
    if (etcd->outage.status != TOW_OK || !watch_is_right(etcd) ||
        tow_publisher_has_work(&etcd->publisher) || tow_follower_has_work(&etcd->follower))
        return etcd->resume_at;
    return etcd->store.lease ? etcd->store.renew_at : TOW_NEVER;
}

static void note_outage(struct tow_etcd *etcd, tow_status status)
{
    /* The first failure may be no more than a lost lease or a change of leader. */
    if (etcd->retry_ns == 2 * RETRY_LEAST_NS && status != TOW_ERR_CANCELED)
        tow_log(TOW_LOG_WARN, "%s; trying again", tow_last_error());
    tow_fault_keep(&etcd->outage, status);
    etcd->retry_ns = tow_min(tow_max(2 * etcd->retry_ns, RETRY_LEAST_NS), RETRY_MOST_NS);
    etcd->resume_at = tow_now() + etcd->retry_ns;
}

static void work(struct tow_etcd *etcd)
{
    tow_status status = tow_store_renew(&etcd->store);
    if (status == TOW_OK)
        status = mend_watch(etcd);
    if (status == TOW_OK) {
        /* An etcd that is out of space takes no writes, but lookups can go on. */
        struct tow_fault writing = {0};
        if ((status = tow_publisher_work(&etcd->publisher)) != TOW_OK)
            tow_fault_keep(&writing, status);
        if (status == TOW_OK || tow_gateway_watching(etcd->store.gateway))
            status = tow_follower_work(&etcd->follower);
        status = writing.status != TOW_OK ? tow_fault_raise(&writing) : status;
    }
    etcd->outage.status = TOW_OK;
    if (status != TOW_OK) {
        note_outage(etcd, status);
        return;
    }
    tow_gateway_reset_patience(etcd->store.gateway);
    etcd->retry_ns = 0;
}

static void *run(void *arg)
{
    struct tow_etcd *etcd = arg;
    struct tow_gateway *gateway = etcd->store.gateway;
    for (take_orders(etcd); !etcd->stopping;) {
        if (tow_now() >= next_work(etcd)) {
            work(etcd);
            tow_publisher_expire(&etcd->publisher, &etcd->outage);
        }
        uint64_t expiry = tow_follower_tend(&etcd->follower, &etcd->outage);
        /* A call may have swallowed the wake-up, so the queue is checked just before sleeping. */
        if (!take_orders(etcd) && !etcd->stopping)
            tow_gateway_sleep(gateway, tow_min(expiry, next_work(etcd)));
    }
    take_orders(etcd);
    tow_gateway_wind_up(gateway, tow_now() + TOW_FAREWELL_NS);
    tow_follower_close(&etcd->follower);
    tow_publisher_close(&etcd->publisher);
    /* Closing a TLS connection writes to it, and only this thread is sure to block SIGPIPE. */
    tow_gateway_destroy(gateway);
    return NULL;
}

void tow_etcd_stop(struct tow_etcd *etcd)
{
    pthread_mutex_lock(&etcd->lock);
    etcd->stopping = true;
    pthread_mutex_unlock(&etcd->lock);
    eventfd_write(etcd->wake_fd, 1);
}

/* OpenSSL and libcurl's other libraries free their state at exit, under any thread that is left. */
static void stop_all(void)
{
    pthread_mutex_lock(&running_lock);
    tow_chain_each (link, &running)
        tow_etcd_stop(TOW_CONTAINER(link, struct tow_etcd, link));
    for (struct tow_chain *link; (link = tow_chain_pop(&running));)
        pthread_join(TOW_CONTAINER(link, struct tow_etcd, link)->thread, NULL);
    pthread_mutex_unlock(&running_lock);
}

static void forget_all(void)
{
    running_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tow_chain_init(&running);
}

static void prepare_process(void)
{
    json_object_seed(0);
    /* Exit handlers run in reverse, so OpenSSL's has to be registered first. */
    OPENSSL_init_crypto(OPENSSL_INIT_ADD_ALL_DIGESTS, NULL);
    pthread_atfork(NULL, NULL, forget_all);
    atexit(stop_all);
}

static tow_status start(struct tow_etcd *etcd)
{
    etcd->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (etcd->wake_fd < 0)
        return tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot make an eventfd");
    struct tow_gateway_owner owner = {etcd->wake_fd, &etcd->stopping, on_event, etcd};
    tow_status status = tow_gateway_create(etcd->store.options, owner, &etcd->store.gateway);
    if (status != TOW_OK)
        return status;
    pthread_mutex_lock(&running_lock);
    status = tow_thread_start(&etcd->thread, "tow-etcd", run, etcd);
    if (status == TOW_OK)
        tow_chain_append(&running, &etcd->link);
    pthread_mutex_unlock(&running_lock);
    if (status != TOW_OK)
        tow_gateway_destroy(etcd->store.gateway);
    return status;
}

static void free_etcd(struct tow_etcd *etcd)
{
    tow_close(&etcd->wake_fd);
    pthread_mutex_destroy(&etcd->lock);
    free(etcd);
}

tow_status tow_etcd_create(tow_agent *agent, const struct tow_options *options,
                           struct tow_ledger *ledger, struct tow_etcd **out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    tow_status status = tow_libcurl_load();
    if (status != TOW_OK)
        tow_set_error("etcd needs libcurl: %s", tow_last_error());
    if (status != TOW_OK)
        return status;
    pthread_once(&once, prepare_process);
    struct tow_etcd *etcd = calloc(1, sizeof(*etcd));
    if (!etcd)
        return tow_fail_memory();
    pthread_mutex_init(&etcd->lock, NULL);
    etcd->store.options = options;
    etcd->publisher = (struct tow_publisher){.store = &etcd->store, .ledger = ledger};
    etcd->follower = (struct tow_follower){.agent = agent, .store = &etcd->store, .ledger = ledger};
    tow_chain_init(&etcd->orders);
    tow_chain_init(&etcd->publisher.records);
    tow_leads_init(&etcd->follower.leads);
    status = start(etcd);
    if (status == TOW_OK)
        *out = etcd;
    else
        free_etcd(etcd);
    return status;
}

void tow_etcd_destroy(struct tow_etcd *etcd)
{
    tow_etcd_stop(etcd);
    pthread_mutex_lock(&running_lock);
    bool ours_to_join = !tow_chain_empty(&etcd->link);
    tow_chain_remove(&etcd->link);
    pthread_mutex_unlock(&running_lock);
    if (ours_to_join)
        pthread_join(etcd->thread, NULL);
    free_etcd(etcd);
}

static tow_status enqueue(struct tow_etcd *etcd, struct order *order)
{
    pthread_mutex_lock(&etcd->lock);
    bool open = !etcd->stopping;
    if (open) {
        tow_ledger_add(etcd->publisher.ledger);
        tow_chain_append(&etcd->orders, &order->link);
    }
    pthread_mutex_unlock(&etcd->lock);
    eventfd_write(etcd->wake_fd, 1);
    return open ? TOW_OK : tow_fail(TOW_ERR_CLOSED, "the process is exiting");
}

static tow_status submit(struct tow_etcd *etcd, enum verb verb, const char *name, const char *label,
                         tow_bytes blob)
{
    size_t size = strlen(name) + 1;
    struct order *order = calloc(1, sizeof(*order) + size);
    if (!order) {
        free(blob.data);
        return tow_fail_memory();
    }
    order->verb = verb;
    order->blob = blob;
    memcpy(order->name, name, size);
    tow_status status =
        label ? tow_place_make(&order->place, etcd->store.options->space, name, label) : TOW_OK;
    if (status == TOW_OK && verb == PUBLISH)
        status = tow_seal(etcd->follower.agent, order->place.key, &order->blob);
    if (status == TOW_OK)
        status = enqueue(etcd, order);
    if (status != TOW_OK) {
        free(order->place.marker);
        free(order->blob.data);
        free(order);
    }
    return status;
}

tow_status tow_etcd_publish(struct tow_etcd *etcd, const char *label, tow_bytes blob)
{
    return submit(etcd, PUBLISH, tow_agent_name(etcd->follower.agent), label, blob);
}

tow_status tow_etcd_lookup(struct tow_etcd *etcd, const char *peer, const char *label)
{
    return submit(etcd, LOOKUP, peer, label, (tow_bytes){0});
}

tow_status tow_etcd_unpublish(struct tow_etcd *etcd)
{
    return submit(etcd, UNPUBLISH, "", NULL, (tow_bytes){0});
}
