#include "engines/rma/leases.h"

#include "base/os.h"
#include "engines/rma/index.h"

struct lease {
    struct tow_range by_serial; /* in its borrower */
    struct tow_chain in_offer;
    struct tow_rma_borrower *borrower;
    const struct tow_region *region;
};

static struct lease *lease_of(struct tow_chain *at)
{
    return TOW_CONTAINER(at, struct lease, in_offer);
}

static uint64_t hash_of(const char *name)
{
    return tow_crc32c(0, name, strlen(name));
}

void tow_rma_leases_init(struct tow_rma_leases *leases, struct tow_services *services,
                         const char *route, uint8_t domain, struct tow_task *teller)
{
    *leases = (struct tow_rma_leases){services, route, domain, teller, PTHREAD_MUTEX_INITIALIZER};
    tow_chain_init(&leases->to_recall);
}

void tow_rma_borrower_init(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower,
                           const char *name)
{
    struct tow_services *services = leases->services;
    services->hold_regions(services);
    services->fence_of(services, name); /* the agent remembers the names that it is asked for */
    services->release_regions(services);
    tow_text_copy(borrower->name, sizeof(borrower->name), name);
    tow_chain_init(&borrower->in_recall);
}

static void drop(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower,
                 struct lease *lease)
{
    tow_ranges_remove(&borrower->leases, &lease->by_serial);
    tow_chain_remove(&lease->in_offer);
    free(lease);
    if (borrower->leases.root)
        return;
    tow_ranges_remove(&leases->borrowers, &borrower->by_name);
    tow_chain_remove(&borrower->in_recall);
    borrower->recalled = borrower->fenced = false;
}

tow_status tow_rma_add(void *instance, const struct tow_region *region, void **key)
{
    struct tow_rma_leases *leases = instance;
    struct tow_rma_offer *offer = *key;
    if (!offer)
        return TOW_OK;
    offer->region = region;
    tow_chain_init(&offer->leases);
    pthread_mutex_lock(&leases->lock);
    tow_index_insert(&leases->offers, &offer->by_serial, region->serial);
    pthread_mutex_unlock(&leases->lock);
    return TOW_OK;
}

void tow_rma_revoke(void *instance, void *key)
{
    struct tow_rma_leases *leases = instance;
    struct tow_rma_offer *offer = key;
    pthread_mutex_lock(&leases->lock);
    offer->revoked = true;
    pthread_mutex_unlock(&leases->lock);
}

void tow_rma_remove(void *instance, void *key)
{
    struct tow_rma_leases *leases = instance;
    struct tow_rma_offer *offer = key;
    pthread_mutex_lock(&leases->lock);
    tow_ranges_remove(&leases->offers, &offer->by_serial);
    tow_chain_each (at, &offer->leases)
        drop(leases, lease_of(at)->borrower, lease_of(at));
    pthread_mutex_unlock(&leases->lock);
}

/* NULL unless the borrower has a lease on the region with this serial. */
static const struct tow_region *leased_region(const struct tow_rma_borrower *borrower,
                                              uint64_t serial)
{
    struct tow_range *node = tow_index_find(&borrower->leases, serial);
    return node ? TOW_CONTAINER(node, struct lease, by_serial)->region : NULL;
}

const struct tow_region *tow_rma_leases_region(struct tow_rma_leases *leases,
                                               const struct tow_rma_borrower *borrower,
                                               uint64_t serial)
{
    pthread_mutex_lock(&leases->lock);
    const struct tow_region *region = leased_region(borrower, serial);
    pthread_mutex_unlock(&leases->lock);
    return region;
}

static tow_status check_span(const struct tow_region *region, const struct tow_rma_span *span,
                             tow_memory type, bool write)
{
    if (!region || region->type != type || span->address < region->range.start ||
        span->address > region->range.end || span->length > region->range.end - span->address)
        return tow_fail(TOW_ERR_NOT_REGISTERED, "%lu bytes at %#lx lie in no leased region",
                        span->length, span->address);
    return tow_rma_check_rights(tow_region_denies(region), write, region->range.start);
}

tow_status tow_rma_leases_check(struct tow_rma_leases *leases,
                                const struct tow_rma_borrower *borrower,
                                const struct tow_rma_spans *spans, tow_memory type, bool write,
                                const struct tow_region **regions)
{
    const struct tow_region *region = NULL;
    tow_status status = TOW_OK;
    pthread_mutex_lock(&leases->lock);
    for (size_t i = 0; status == TOW_OK && i < spans->count; i++) {
        if (!region || region->serial != spans->at[i].serial)
            region = leased_region(borrower, spans->at[i].serial);
        status = check_span(region, &spans->at[i], type, write);
        regions[i] = region;
    }
    pthread_mutex_unlock(&leases->lock);
    return status;
}

static uint8_t verdict_on(const struct tow_region *region)
{
    return (uint8_t)(TOW_RMA_LENT | (region->facts.fragile ? TOW_RMA_FRAGILE : 0) |
                     (region->facts.pages_id ? TOW_RMA_MOVABLE : 0) |
                     (tow_region_is_remapped(region) ? TOW_RMA_STALE : 0) |
                     tow_region_denies(region));
}

/* Lends the region with this serial if it can, and returns the verdict. */
static uint8_t lend(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower,
                    uint64_t serial)
{
    struct tow_range *node = tow_index_find(&leases->offers, serial);
    struct tow_rma_offer *offer =
        node ? TOW_CONTAINER(node, struct tow_rma_offer, by_serial) : NULL;
    if (!offer || offer->revoked)
        return 0;
    uint8_t verdict = verdict_on(offer->region);
    if ((verdict & TOW_RMA_STALE) && borrower->revision < 2) /* it would use the key */
        return 0;
    if (!leased_region(borrower, serial)) {
        struct lease *lease = malloc(sizeof(*lease));
        if (!lease)
            return 0;
        *lease = (struct lease){.borrower = borrower, .region = offer->region};
        if (!borrower->leases.root)
            tow_index_insert(&leases->borrowers, &borrower->by_name, hash_of(borrower->name));
        tow_index_insert(&borrower->leases, &lease->by_serial, serial);
        tow_chain_append(&offer->leases, &lease->in_offer);
    }
    return verdict;
}

/* Since the regions are held, a fence either shows in this answer or finds the leases to recall. */
size_t tow_rma_leases_grant(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower,
                            struct tow_rma_header *header, struct tow_reader serials,
                            struct tow_rma_verdicts *verdicts)
{
    struct tow_services *services = leases->services;
    services->hold_regions(services);
    struct tow_fence fence = services->fence_of(services, borrower->name);
    size_t count = fence.number == TOW_FENCE_HELD
                       ? 0
                       : tow_min(serials.size / sizeof(uint64_t), TOW_RMA_ASK_MAX);
    tow_rma_leases_take_back(leases, borrower, header->number);
    pthread_mutex_lock(&leases->lock);
    for (size_t i = 0; i < count; i++)
        verdicts->at[i] = lend(leases, borrower, tow_get_u64(&serials));
    pthread_mutex_unlock(&leases->lock);
    services->release_regions(services);
    verdicts->fence_age = tow_fence_age(fence);
    *header = (struct tow_rma_header){TOW_RMA_GRANT, TOW_OK, header->session, fence.number};
    return sizeof(verdicts->fence_age) + count;
}

void tow_rma_leases_end(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower)
{
    pthread_mutex_lock(&leases->lock);
    while (borrower->leases.root)
        drop(leases, borrower, TOW_CONTAINER(borrower->leases.root, struct lease, by_serial));
    pthread_mutex_unlock(&leases->lock);
}

void tow_rma_leases_take_back(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower,
                              uint64_t returns)
{
    if (returns <= borrower->returns)
        return;
    borrower->returns = returns;
    tow_rma_leases_end(leases, borrower);
}

static void recall(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower)
{
    if (borrower->recalled)
        return;
    borrower->recalled = true;
    tow_chain_append(&leases->to_recall, &borrower->in_recall);
    leases->has_recalls = true;
    tow_task_wake(leases->teller);
}

bool tow_rma_leases_are_held(struct tow_rma_leases *leases, const struct tow_rma_borrower *borrower)
{
    pthread_mutex_lock(&leases->lock);
    bool are_held = borrower->leases.root;
    pthread_mutex_unlock(&leases->lock);
    return are_held;
}

bool tow_rma_leases_are_recalled(struct tow_rma_leases *leases,
                                 const struct tow_rma_borrower *borrower)
{
    pthread_mutex_lock(&leases->lock);
    bool are_recalled = borrower->recalled;
    pthread_mutex_unlock(&leases->lock);
    return are_recalled;
}

struct tow_rma_borrower *tow_rma_leases_next_recall(struct tow_rma_leases *leases)
{
    if (!leases->has_recalls)
        return NULL;
    pthread_mutex_lock(&leases->lock);
    struct tow_chain *at = tow_chain_pop(&leases->to_recall);
    leases->has_recalls = at != NULL;
    pthread_mutex_unlock(&leases->lock);
    return at ? TOW_CONTAINER(at, struct tow_rma_borrower, in_recall) : NULL;
}

/* Whether any session has a lease on the region. If so, this thread's last error names one. */
static bool is_lent(struct tow_rma_leases *leases, const struct tow_region *region)
{
    const struct tow_rma_offer *offer = region->keys[leases->domain];
    pthread_mutex_lock(&leases->lock);
    bool lent = offer && !tow_chain_empty(&offer->leases);
    if (lent)
        tow_set_error("peer \"%.100s\" has not given back its lease on the region at %#lx, and may "
                      "still reach it over %s",
                      lease_of(offer->leases.next)->borrower->name, region->range.start,
                      leases->route);
    pthread_mutex_unlock(&leases->lock);
    return lent;
}

tow_status tow_rma_drain(void *instance, struct tow_region *const *regions, size_t count,
                         uint64_t deadline)
{
    struct tow_rma_leases *leases = instance;
    pthread_mutex_lock(&leases->lock);
    for (size_t i = 0; i < count; i++) {
        struct tow_rma_offer *offer = regions[i]->keys[leases->domain];
        if (!offer)
            continue;
        tow_chain_each (at, &offer->leases)
            recall(leases, lease_of(at)->borrower);
    }
    pthread_mutex_unlock(&leases->lock);
    unsigned rounds = 0;
    for (size_t i = 0; i < count; i++) {
        while (is_lent(leases, regions[i])) {
            if (tow_now() >= deadline)
                return TOW_ERR_TIMEOUT;
            tow_backoff(&rounds);
        }
    }
    return TOW_OK;
}

struct search {
    struct tow_rma_leases *leases;
    const char *name;
};

static bool fence_one(struct tow_range *node, void *arg)
{
    const struct search *search = arg;
    struct tow_rma_borrower *borrower = TOW_CONTAINER(node, struct tow_rma_borrower, by_name);
    if (strcmp(borrower->name, search->name) == 0) {
        borrower->fenced = true;
        recall(search->leases, borrower);
    }
    return false;
}

static bool is_fenced(struct tow_range *node, void *arg)
{
    const struct search *search = arg;
    struct tow_rma_borrower *borrower = TOW_CONTAINER(node, struct tow_rma_borrower, by_name);
    return borrower->fenced && strcmp(borrower->name, search->name) == 0;
}

/* Visits the borrowers whose names have the hash of `name`, until `visit` returns true. Returns
 * whether it did. */
static bool visit_named(struct tow_rma_leases *leases, const char *name, tow_range_visit visit)
{
    uint64_t hash = hash_of(name);
    pthread_mutex_lock(&leases->lock);
    bool found = tow_ranges_covering(&leases->borrowers, 0, hash, hash + 1, visit,
                                     &(struct search){leases, name});
    pthread_mutex_unlock(&leases->lock);
    return found;
}

void tow_rma_fence(void *instance, const char *name)
{
    visit_named(instance, name, fence_one);
}

tow_status tow_rma_await_fence(void *instance, const char *name, uint64_t deadline)
{
    struct tow_rma_leases *leases = instance;
    for (unsigned rounds = 0; visit_named(leases, name, is_fenced); tow_backoff(&rounds)) {
        if (tow_now() >= deadline)
            return tow_fail(TOW_ERR_TIMEOUT,
                            "peer \"%.100s\" has not given back its leases, and may still reach "
                            "memory over %s",
                            name, leases->route);
    }
    return TOW_OK;
}
