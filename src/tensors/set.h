/* A set of tensors: a catalog, and the scope that has their memory. */
#pragma once

#include "base/chain.h"
#include "base/crew.h"
#include "base/wakeup.h"
#include "tensors/catalog.h"

/* A peer's question to a set is the u32 index of each tensor that it is about to use. The answer is
 * no if one of those has been replaced. This in place of an index makes it no for a set that has
 * been published, whose readers must then turn to its versions. */
#define TOW_IF_UNPUBLISHED TOW_NO_INDEX

struct tow_tensors {
    struct tow_ref ref; /* the handle's, and one for each transfer that has the set */
    tow_agent *agent;   /* which `scope` keeps allocated */
    tow_scope *scope;
    struct tow_catalog catalog;
    unsigned forks;
    bool is_attached;
    bool is_watched;          /* its owner has a tow_is_replaced */
    atomic_bool is_published; /* its owner has made a version, as far as this agent knows */

    /* What versions need: the tow_contact of a peer's set, or the tow_roles of the agent's own.
     * It is NULL for a set that can have no version. */
    struct tow_ref *versions;

    /* Of a checkpoint, which counts as attached; else NULL. Its `scope` is empty, and the origin of
     * an entry is an offset in a file. */
    struct tow_shelf *shelf;
    uint32_t *file_of; /* by entry: its file on the shelf */
    char *location;

    /* The rest is of the agent's own set. */
    tow_is_replaced is_replaced;
    void *arg;

    pthread_mutex_t lock; /* guards the rest, and all that changes in the set's transfers */
    struct tow_crew crew; /* does the work of those transfers that no caller does */
    struct tow_wakeup wakeup;
    struct tow_chain running; /* of transfers */
    _Atomic uint64_t ends;    /* how many of their posts have ended */
    bool is_closed;
};

/* Makes a set with no tensor and no scope, or returns NULL. The caller has a reference. */
tow_tensors *tow_set_create(tow_agent *agent);

/* Fails in the child of a fork, where the set's threads are gone and its lock may be held. */
static inline tow_status tow_set_check_process(const tow_tensors *set)
{
    if (set->forks == tow_fork_count())
        return TOW_OK;
    return tow_fail(TOW_ERR_CLOSED, "these tensors belong to the parent process");
}

/* Says what has become of a tensor at the agent `owner`, and what to do about it. */
tow_status tow_fail_replaced(const char *name, const char *owner);

/* Fails if tensor number `index` of the agent's own set has been given other memory. */
tow_status tow_set_check_current(const tow_tensors *set, uint32_t index);

/* Describes an entry as tow_tensors_get() does, apart from what only its scope knows. */
tow_tensor tow_entry_describe(const struct tow_entry *entry);
