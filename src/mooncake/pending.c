#include "mooncake/pending.h"

#include <search.h>

struct filing {
    uint64_t number; /* the key of the tree */
    struct tow_ref ref;
    pthread_mutex_t lock; /* held by the thread that advances the batch */
    struct mc_batch batch;
    uint64_t copied[]; /* the order's three arrays, and then its target */
};

static int compare_numbers(const void *left, const void *right)
{
    return tow_compare({*(const uint64_t *)left, *(const uint64_t *)right});
}

static void destroy_filing(struct tow_ref *ref)
{
    struct filing *filing = TOW_CONTAINER(ref, struct filing, ref);
    mc_batch_end(&filing->batch);
    free(filing);
}

static void drop_filing(void *filing)
{
    tow_ref_put(&((struct filing *)filing)->ref);
}

void mc_pending_init(struct mc_pending *pending)
{
    *pending = (struct mc_pending){PTHREAD_MUTEX_INITIALIZER};
}

void mc_pending_free(struct mc_pending *pending)
{
    tdestroy(pending->tree, drop_filing);
}

/* Changes `order` to point into the filing. */
static struct filing *filing_for(struct mc_order *order)
{
    size_t size = order->count * sizeof(uint64_t), text = strlen(order->target) + 1;
    struct filing *filing = malloc(sizeof(*filing) + 3 * size + text);
    if (!filing)
        return NULL;
    order->local = memcpy(filing->copied, order->local, size);
    order->remote = memcpy(filing->copied + order->count, order->remote, size);
    order->lengths = memcpy(filing->copied + 2 * order->count, order->lengths, size);
    order->target = memcpy(filing->copied + 3 * order->count, order->target, text);
    order->outlives_call = true;
    tow_ref_init(&filing->ref, destroy_filing);
    pthread_mutex_init(&filing->lock, NULL);
    return filing;
}

static tow_status take_number(struct mc_pending *pending, uint64_t *number)
{
    pthread_mutex_lock(&pending->lock);
    bool full = pending->count >= MC_PENDING_MAX;
    *number = ++pending->last_number;
    pthread_mutex_unlock(&pending->lock);
    return full ? tow_fail(TOW_ERR_LIMIT, "the status of %u batches has not been asked for",
                           MC_PENDING_MAX)
                : TOW_OK;
}

tow_status mc_pending_start(struct mc_pending *pending, struct mc_regions *regions,
                            struct mc_targets *targets, const struct mc_order *order,
                            uint64_t *number)
{
    struct mc_order copy = *order;
    struct filing *filing = filing_for(&copy);
    tow_status status = filing ? take_number(pending, &filing->number) : tow_fail_memory();
    if (status == TOW_OK)
        status = mc_batch_start(&filing->batch, regions, targets, &copy);
    if (status != TOW_OK) {
        free(filing);
        return status;
    }
    *number = filing->number;
    pthread_mutex_lock(&pending->lock);
    bool filed = tsearch(filing, &pending->tree, compare_numbers);
    pending->count += filed;
    pthread_mutex_unlock(&pending->lock);
    if (!filed)
        drop_filing(filing);
    return filed ? TOW_OK : tow_fail_memory();
}

static struct filing *hold(struct mc_pending *pending, uint64_t number)
{
    pthread_mutex_lock(&pending->lock);
    struct filing **found = tfind(&number, &pending->tree, compare_numbers);
    struct filing *filing = found ? *found : NULL;
    if (filing)
        tow_ref_get(&filing->ref);
    pthread_mutex_unlock(&pending->lock);
    return filing;
}

/* Takes the filing out of the tree, unless another thread has. The caller holds it. */
static void forget(struct mc_pending *pending, struct filing *filing)
{
    pthread_mutex_lock(&pending->lock);
    if (tdelete(filing, &pending->tree, compare_numbers)) {
        pending->count--;
        drop_filing(filing);
    }
    pthread_mutex_unlock(&pending->lock);
}

tow_status mc_pending_collect(struct mc_pending *pending, uint64_t number, bool waits)
{
    struct filing *filing = hold(pending, number);
    if (!filing)
        return tow_fail(TOW_ERR_NOT_FOUND, "batch %lu was never started, or its outcome was given",
                        number);
    tow_status status = TOW_PENDING;
    if ((waits ? pthread_mutex_lock : pthread_mutex_trylock)(&filing->lock) == 0) {
        status = mc_batch_advance(&filing->batch, waits);
        pthread_mutex_unlock(&filing->lock);
    }
    if (status < 0)
        tow_set_error("%s: %s", filing->batch.order.target, tow_last_error());
    if (status != TOW_PENDING)
        forget(pending, filing);
    drop_filing(filing);
    return status;
}
