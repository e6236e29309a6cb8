#include "backends/ucx/leases.h"

#include "backends/ucx/index.h"
#include "backends/ucx/protocol.h"
#include "backends/ucx/ucx.h"
#include "base/os.h"

#include <stdlib.h>
#include <string.h>

struct lease {
    struct tow_range by_serial; /* in its borrower */
    struct tow_chain in_key;
    struct tow_ucx_borrower *borrower;
    const struct tow_ucx_key *key;
};

static struct lease *lease_of(struct tow_chain *at)
{
    return TOW_CONTAINER(at, struct lease, in_key);
}

static uint64_t hash_of(const char *name)
{
    return tow_crc32c(0, name, strlen(name));
}

void tow_ucx_leases_init(struct tow_ucx_leases *leases, struct tow_task *teller)
{
    pthread_mutex_init(&leases->lock, NULL);
    tow_chain_init(&leases->to_recall);
    leases->teller = teller;
}

void tow_ucx_borrower_init(struct tow_ucx_borrower *borrower, const char *name)
{
    tow_text_copy(borrower->name, sizeof(borrower->name), name);
    tow_chain_init(&borrower->in_recall);
}

static void drop(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower,
                 struct lease *lease)
{
    tow_ranges_remove(&borrower->leases, &lease->by_serial);
    tow_chain_remove(&lease->in_key);
    free(lease);
    if (borrower->leases.root)
        return;
    tow_ranges_remove(&leases->borrowers, &borrower->by_name);
    tow_chain_remove(&borrower->in_recall);
    borrower->recalled = borrower->fenced = false;
}

void tow_ucx_leases_offer(struct tow_ucx_leases *leases, struct tow_ucx_key *key, uint64_t serial)
{
    tow_chain_init(&key->leases);
    pthread_mutex_lock(&leases->lock);
    tow_index_insert(&leases->keys, &key->by_serial, serial);
    pthread_mutex_unlock(&leases->lock);
}

void tow_ucx_leases_revoke(struct tow_ucx_leases *leases, struct tow_ucx_key *key)
{
    pthread_mutex_lock(&leases->lock);
    key->revoked = true;
    pthread_mutex_unlock(&leases->lock);
}

void tow_ucx_leases_forget(struct tow_ucx_leases *leases, struct tow_ucx_key *key)
{
    pthread_mutex_lock(&leases->lock);
    tow_ranges_remove(&leases->keys, &key->by_serial);
    tow_chain_each (at, &key->leases)
        drop(leases, lease_of(at)->borrower, lease_of(at));
    pthread_mutex_unlock(&leases->lock);
}

const struct tow_region *tow_ucx_leased_region(const struct tow_ucx_borrower *borrower,
                                               uint64_t serial)
{
    struct tow_range *node = tow_index_find(&borrower->leases, serial);
    return node ? TOW_CONTAINER(node, struct lease, by_serial)->key->region : NULL;
}

/* Returns the verdict. */
static uint8_t lend(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower,
                    uint64_t serial)
{
    struct tow_range *node = tow_index_find(&leases->keys, serial);
    struct tow_ucx_key *key = node ? TOW_CONTAINER(node, struct tow_ucx_key, by_serial) : NULL;
    if (!key || key->revoked)
        return 0;
    if (!tow_ucx_leased_region(borrower, serial)) {
        struct lease *lease = malloc(sizeof(*lease));
        if (!lease)
            return 0;
        *lease = (struct lease){.borrower = borrower, .key = key};
        if (!borrower->leases.root)
            tow_index_insert(&leases->borrowers, &borrower->by_name, hash_of(borrower->name));
        tow_index_insert(&borrower->leases, &lease->by_serial, serial);
        tow_chain_append(&key->leases, &lease->in_key);
    }
    return (uint8_t)(TOW_UCX_LENT | (key->region->facts.fragile ? TOW_UCX_FRAGILE : 0) |
                     tow_region_denies(key->region));
}

void tow_ucx_leases_lend(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower,
                         struct tow_reader serials, uint8_t *verdicts, size_t count)
{
    pthread_mutex_lock(&leases->lock);
    for (size_t i = 0; i < count; i++)
        verdicts[i] = lend(leases, borrower, tow_get_u64(&serials));
    pthread_mutex_unlock(&leases->lock);
}

void tow_ucx_leases_end(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower)
{
    pthread_mutex_lock(&leases->lock);
    while (borrower->leases.root)
        drop(leases, borrower, TOW_CONTAINER(borrower->leases.root, struct lease, by_serial));
    pthread_mutex_unlock(&leases->lock);
}

void tow_ucx_leases_take_back(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower,
                              uint64_t returns)
{
    if (returns <= borrower->returns)
        return;
    borrower->returns = returns;
    tow_ucx_leases_end(leases, borrower);
}

static void recall(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower)
{
    if (borrower->recalled)
        return;
    borrower->recalled = true;
    tow_chain_append(&leases->to_recall, &borrower->in_recall);
    leases->has_recalls = true;
    tow_task_wake(leases->teller);
}

struct tow_ucx_borrower *tow_ucx_leases_next_recall(struct tow_ucx_leases *leases)
{
    if (!leases->has_recalls)
        return NULL;
    pthread_mutex_lock(&leases->lock);
    struct tow_chain *at = tow_chain_pop(&leases->to_recall);
    leases->has_recalls = at != NULL;
    pthread_mutex_unlock(&leases->lock);
    return at ? TOW_CONTAINER(at, struct tow_ucx_borrower, in_recall) : NULL;
}

/* Sets the last error to name a holder, if there is one. */
static bool is_lent(struct tow_ucx_leases *leases, const struct tow_region *region)
{
    const struct tow_ucx_key *key = region->keys[TOW_UCX_ID];
    pthread_mutex_lock(&leases->lock);
    bool lent = key && !tow_chain_empty(&key->leases);
    if (lent)
        tow_set_error("peer \"%.100s\" has not given back its lease on the region at %#lx, and may "
                      "still reach it over ucx",
                      lease_of(key->leases.next)->borrower->name, region->range.start);
    pthread_mutex_unlock(&leases->lock);
    return lent;
}

tow_status tow_ucx_leases_drain(struct tow_ucx_leases *leases, struct tow_region *const *regions,
                                size_t count, uint64_t deadline)
{
    pthread_mutex_lock(&leases->lock);
    for (size_t i = 0; i < count; i++) {
        struct tow_ucx_key *key = regions[i]->keys[TOW_UCX_ID];
        if (!key)
            continue;
        tow_chain_each (at, &key->leases)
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
    struct tow_ucx_leases *leases;
    const char *name;
};

static bool fence_one(struct tow_range *node, void *arg)
{
    const struct search *search = arg;
    struct tow_ucx_borrower *borrower = TOW_CONTAINER(node, struct tow_ucx_borrower, by_name);
    if (strcmp(borrower->name, search->name) == 0) {
        borrower->fenced = true;
        recall(search->leases, borrower);
    }
    return false;
}

static bool is_fenced(struct tow_range *node, void *arg)
{
    const struct search *search = arg;
    struct tow_ucx_borrower *borrower = TOW_CONTAINER(node, struct tow_ucx_borrower, by_name);
    return borrower->fenced && strcmp(borrower->name, search->name) == 0;
}

/* Visits the borrowers that may have this name, and says whether `visit` stopped at one. */
static bool visit_named(struct tow_ucx_leases *leases, const char *name, tow_range_visit visit)
{
    uint64_t hash = hash_of(name);
    pthread_mutex_lock(&leases->lock);
    bool found = tow_ranges_covering(&leases->borrowers, 0, hash, hash + 1, visit,
                                     &(struct search){leases, name});
    pthread_mutex_unlock(&leases->lock);
    return found;
}

void tow_ucx_leases_fence(struct tow_ucx_leases *leases, const char *name)
{
    visit_named(leases, name, fence_one);
}

tow_status tow_ucx_leases_await_fence(struct tow_ucx_leases *leases, const char *name,
                                      uint64_t deadline)
{
    for (unsigned rounds = 0; visit_named(leases, name, is_fenced); tow_backoff(&rounds)) {
        if (tow_now() >= deadline)
            return tow_fail(TOW_ERR_TIMEOUT,
                            "peer \"%.100s\" has not given back its leases, and may still reach "
                            "memory over ucx",
                            name);
    }
    return TOW_OK;
}
