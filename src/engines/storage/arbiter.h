/* Shares out the means of reaching storage, so that what has stalled holds up nothing else.
 *
 * A slot is the right to one thing that a stall would keep: a thread, a place in io_uring, a
 * connection. A carrier may have several kinds of slot. A volume is a filesystem, a block device or
 * a bucket, and has its own budget of each kind. A tenant is a file or an object that has work, and
 * has an account of each kind. A turn is work that waits for a slot.
 *
 * Within a budget, turns go in the order of schedule/queue.h: by rank, then oldest op first, and no
 * rank starves. The turns of an account that may hold no more are passed over.
 *
 * An account has stalled when none of its slots has moved for `stall_ns`. They then stop counting
 * towards the budget's limit. While a budget has such an account, any account that has not moved
 * lately gets only a few slots, so further stalled tenants cost little.
 *
 * Every function runs under the owner's lock. */
#pragma once

#include "base/loop.h"
#include "engines/storage/stock.h"
#include "spi/op.h"

#include <pthread.h>

enum {
    TOW_SLOT_KINDS = 5,
    TOW_TENANT_TREES = 2048
};

/* The size of each volume's budget of one kind. */
struct tow_slot_rules {
    unsigned limit;  /* on the slots of the accounts that have not stalled */
    unsigned spare;  /* how many more there may be, with those of the stalled accounts */
    unsigned probes; /* the most for an account that is in doubt */
    uint64_t bytes;  /* as `limit`, on the bytes that the slots move; 0 for none */
    bool exclusive;  /* an account holds one slot at most */
    bool wary; /* all volumes draw on one supply, so any other holder puts accounts in doubt */
};

struct tow_budget {
    struct tow_arbiter *arbiter;
    unsigned kind;
    struct tow_ranges ready[TOW_RANKS]; /* turns, but for those that accounts have set aside */
    size_t waiting[TOW_RANKS];          /* counts all turns */
    uint64_t passed[TOW_RANKS];         /* bytes that have gone first since the rank's last turn */
    struct tow_chain holders;           /* the accounts that hold slots */
    unsigned held;
    unsigned active; /* slots of the accounts that have not stalled */
    uint64_t active_bytes;
    unsigned stalled; /* counts accounts */
    uint64_t moved_at;
};

struct tow_account {
    struct tow_budget *budget;
    struct tow_ranges aside[TOW_RANKS]; /* turns that came up while it had no room */
    struct tow_chain node;              /* among the budget's holders */
    unsigned held;
    bool stalled;
    uint64_t held_bytes;
    uint64_t moved_at;  /* when a slot last moved, or else when it took its first */
    uint64_t proven_at; /* when a slot last moved; 0 if none has */
};

struct tow_volume {
    struct tow_chain node;
    uint64_t id;
    size_t tenants;
    struct tow_budget budgets[TOW_SLOT_KINDS];
};

struct tow_tenant {
    struct tow_range key; /* its volume's id, and its own */
    struct tow_volume *volume;
    size_t uses;
    bool is_cached; /* for the route `file`: its last read was served by the page cache */
    struct tow_account accounts[TOW_SLOT_KINDS];
};

/* It starts zeroed. Set the first four fields only while it does not wait. */
struct tow_turn {
    enum tow_rank rank;
    uint64_t stamp; /* lower for an older op */
    uint64_t order; /* among the turns of its op */
    uint64_t size;  /* the bytes of its op */

    struct tow_account *account; /* NULL unless it waits */
    struct tow_ranges *tree;     /* that has its key */
    struct tow_range key;
};

struct tow_arbiter {
    struct tow_slot_rules rules[TOW_SLOT_KINDS]; /* the owner may change them at any time */
    uint64_t stall_ns;

    struct tow_chain volumes;                    /* that have tenants */
    struct tow_ranges tenants[TOW_TENANT_TREES]; /* by a hash, which keeps each tree shallow */
    unsigned held[TOW_SLOT_KINDS];
    uint64_t moved_at;
    struct tow_stock spare_volumes, spare_tenants;

    pthread_mutex_t *lock;
    void (*tick)(struct tow_arbiter *arbiter);
    struct tow_task timer;
    bool ticking;
};

/* Sets up a zeroed arbiter inside `owner`, and needs no lock. While any slot is held, the loop
 * calls `tick` under the lock twice in each `stall_ns`. That must call tow_arbiter_find_stalls(),
 * and have the turns started that this makes room for. */
void tow_arbiter_init(struct tow_arbiter *arbiter, uint64_t stall_ns, pthread_mutex_t *lock,
                      void (*tick)(struct tow_arbiter *), struct tow_loop *loop,
                      struct tow_ref *owner);

/* Frees its spare memory, once it has no tenant. */
void tow_arbiter_destroy(struct tow_arbiter *arbiter);

/* Marks the accounts that have stalled, and returns whether there are new ones. */
bool tow_arbiter_find_stalls(struct tow_arbiter *arbiter);

/* The volume with this id, or NULL if it has no tenant. */
struct tow_volume *tow_arbiter_volume(const struct tow_arbiter *arbiter, uint64_t id);

/* A turn of any volume that may have a slot of this kind now, or NULL. */
struct tow_turn *tow_arbiter_next(struct tow_arbiter *arbiter, unsigned kind);

/* Finds or makes a tenant, and counts a use of it. NULL without memory. */
struct tow_tenant *tow_tenant_get(struct tow_arbiter *arbiter, uint64_t volume_id, uint64_t id);

/* Ends a use. By the last, the tenant must have neither turns nor slots. */
void tow_tenant_put(struct tow_arbiter *arbiter, struct tow_tenant *tenant);

/* The turn that may have a slot of the budget now, or NULL. It goes on waiting. */
struct tow_turn *tow_budget_next(struct tow_budget *budget);

/* Has a turn wait for a slot in `account`, unless it waits already. */
void tow_turn_offer(struct tow_turn *turn, struct tow_account *account);

/* Ends a turn's wait, if it waits. */
void tow_turn_withdraw(struct tow_turn *turn);

/* Records that a waiting turn is being served, ahead of the later ranks and the other volumes. */
void tow_turn_serve(struct tow_turn *turn);

/* Takes a slot, which is going to move `bytes`. */
void tow_account_take(struct tow_account *account, uint64_t bytes);

/* Records that one of the account's slots moved at `when`. */
void tow_account_advance(struct tow_account *account, uint64_t when);

/* Gives back a slot that was taken with these `bytes`. */
void tow_account_give(struct tow_account *account, uint64_t bytes);

/* When the work that a turn of this account waits behind last moved. */
uint64_t tow_account_moved_at(const struct tow_account *account);

static inline struct tow_volume *tow_volume_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_volume, node);
}
