#include "exchange/clerk.h"

#include "base/os.h"
#include "exchange/cipher.h"

#include <sys/eventfd.h>

static pthread_mutex_t running_lock = PTHREAD_MUTEX_INITIALIZER;
static TOW_CHAIN(running);

static struct tow_order *next_order(struct tow_clerk *clerk)
{
    pthread_mutex_lock(&clerk->lock);
    struct tow_chain *node = tow_chain_pop(&clerk->orders);
    pthread_mutex_unlock(&clerk->lock);
    return node ? TOW_CONTAINER(node, struct tow_order, node) : NULL;
}

bool tow_clerk_take_orders(struct tow_clerk *clerk)
{
    bool any = false;
    for (struct tow_order *order; (order = next_order(clerk)); any = true) {
        clerk->kind->take(clerk->state, order);
        free(order);
    }
    return any;
}

void tow_clerk_stop(struct tow_clerk *clerk)
{
    pthread_mutex_lock(&clerk->lock);
    clerk->stopping = true;
    pthread_mutex_unlock(&clerk->lock);
    eventfd_write(clerk->wake_fd, 1);
}

/* OpenSSL and libcurl's other libraries free their state at exit, under any thread that is left. */
static void stop_all(void)
{
    pthread_mutex_lock(&running_lock);
    tow_chain_each (node, &running)
        tow_clerk_stop(TOW_CONTAINER(node, struct tow_clerk, node));
    for (struct tow_chain *node; (node = tow_chain_pop(&running));)
        pthread_join(TOW_CONTAINER(node, struct tow_clerk, node)->thread, NULL);
    pthread_mutex_unlock(&running_lock);
}

static void forget_all(void)
{
    running_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tow_chain_init(&running);
}

void tow_clerks_stop_at_exit(void)
{
    pthread_atfork(NULL, NULL, forget_all);
    atexit(stop_all);
}

static void *run(void *arg)
{
    struct tow_clerk *clerk = arg;
    clerk->kind->serve(clerk->state);
    /* Closing a TLS connection writes to it, and only this thread is sure to block SIGPIPE. */
    clerk->kind->close(clerk->state);
    return NULL;
}

static tow_status start(struct tow_clerk *clerk)
{
    clerk->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (clerk->wake_fd < 0)
        return tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot make an eventfd");
    tow_status status = clerk->kind->open(clerk, &clerk->state);
    if (status != TOW_OK)
        return status;
    pthread_mutex_lock(&running_lock);
    status = tow_thread_start(&clerk->thread, clerk->kind->thread_name, run, clerk);
    if (status == TOW_OK)
        tow_chain_append(&running, &clerk->node);
    pthread_mutex_unlock(&running_lock);
    if (status != TOW_OK)
        clerk->kind->close(clerk->state);
    return status;
}

static void free_clerk(struct tow_clerk *clerk)
{
    tow_close(&clerk->wake_fd);
    pthread_mutex_destroy(&clerk->lock);
    free(clerk);
}

tow_status tow_clerk_create(const struct tow_store_kind *kind, tow_agent *agent,
                            const struct tow_options *options, struct tow_ledger *ledger,
                            struct tow_clerk **out)
{
    struct tow_clerk *clerk = malloc(sizeof(*clerk));
    if (!clerk)
        return tow_fail_memory();
    *clerk = (struct tow_clerk){.agent = agent, .options = options, .ledger = ledger, .kind = kind};
    pthread_mutex_init(&clerk->lock, NULL);
    tow_chain_init(&clerk->orders);
    tow_status status = start(clerk);
    if (status == TOW_OK)
        *out = clerk;
    else
        free_clerk(clerk);
    return status;
}

void tow_clerk_destroy(struct tow_clerk *clerk)
{
    tow_clerk_stop(clerk);
    pthread_mutex_lock(&running_lock);
    bool ours_to_join = !tow_chain_empty(&clerk->node);
    tow_chain_remove(&clerk->node);
    pthread_mutex_unlock(&running_lock);
    if (ours_to_join)
        pthread_join(clerk->thread, NULL);
    free_clerk(clerk);
}

static tow_status enqueue(struct tow_clerk *clerk, struct tow_order *order)
{
    pthread_mutex_lock(&clerk->lock);
    bool open = !clerk->stopping;
    if (open) {
        tow_ledger_add(clerk->ledger);
        tow_chain_append(&clerk->orders, &order->node);
    }
    pthread_mutex_unlock(&clerk->lock);
    eventfd_write(clerk->wake_fd, 1);
    return open ? TOW_OK : tow_fail(TOW_ERR_CLOSED, "the process is exiting");
}

tow_status tow_clerk_order(struct tow_clerk *clerk, enum tow_order_verb verb, const char *name,
                           const char *label, tow_bytes blob)
{
    size_t size = strlen(name) + 1;
    struct tow_order *order = calloc(1, sizeof(*order) + size);
    if (!order) {
        free(blob.data);
        return tow_fail_memory();
    }
    order->verb = verb;
    order->blob = blob;
    memcpy(order->name, name, size);
    tow_status status =
        label ? clerk->kind->locate(&order->place, clerk->options, name, label) : TOW_OK;
    if (status == TOW_OK && verb == TOW_PUBLISH)
        status = tow_value_encrypt(clerk->agent, order->place.key, &order->blob);
    if (status == TOW_OK)
        status = enqueue(clerk, order);
    if (status != TOW_OK) {
        free(order->place.marker);
        free(order->blob.data);
        free(order);
    }
    return status;
}
