#include "engines/storage/arbiter.h"

#include "schedule/queue.h"

enum {
    SPARES_MAX = 64
};

static const struct tow_slot_rules *rules_of(const struct tow_budget *budget)
{
    return &budget->arbiter->rules[budget->kind];
}

/* Each stalled account raises the limit by one. So the number of tenants that are tried doubles in
 * each `stall_ns`, and a healthy tenant behind many stalled ones is reached soon. */
static bool budget_has_room(const struct tow_budget *budget)
{
    const struct tow_slot_rules *rules = rules_of(budget);
    return budget->active < rules->limit + budget->stalled &&
           budget->held < rules->limit + rules->spare &&
           (!rules->bytes || budget->active_bytes < rules->bytes);
}

static bool account_has_room(const struct tow_account *account)
{
    const struct tow_budget *budget = account->budget;
    const struct tow_arbiter *arbiter = budget->arbiter;
    const struct tow_slot_rules *rules = rules_of(budget);
    if (rules->exclusive)
        return !account->held;
    bool in_doubt = budget->stalled || (rules->wary && arbiter->held[budget->kind] > account->held);
    return !in_doubt || account->held < tow_min(rules->probes, rules->limit) ||
           (!account->stalled && tow_now() - account->proven_at < arbiter->stall_ns);
}

/* The tree is not empty. This runs several times for each I/O, so it skips the general search. */
static struct tow_turn *first_of(const struct tow_ranges *tree)
{
    struct tow_range *key = tree->root;
    while (key->left)
        key = key->left;
    return TOW_CONTAINER(key, struct tow_turn, key);
}

static void move(struct tow_turn *turn, struct tow_ranges *tree)
{
    if (turn->tree)
        tow_ranges_remove(turn->tree, &turn->key);
    if ((turn->tree = tree))
        tow_ranges_insert(tree, &turn->key);
}

/* Only the first turn of each rank comes back, and it brings the next when it leaves. So an account
 * that fills up again and again costs the same however many turns it has. */
static void bring_back(struct tow_account *account)
{
    for (unsigned rank = 0; rank < TOW_RANKS; rank++) {
        if (account->aside[rank].root && account_has_room(account))
            move(first_of(&account->aside[rank]), &account->budget->ready[rank]);
    }
}

/* The rank whose turn it is, or TOW_RANKS. */
static unsigned due_rank(const struct tow_budget *budget)
{
    unsigned first = TOW_RANKS;
    for (unsigned rank = 0; rank < TOW_RANKS; rank++) {
        if (budget->ready[rank].root && budget->passed[rank] >= TOW_PASSED_MAX)
            return rank;
        if (budget->ready[rank].root && first == TOW_RANKS)
            first = rank;
    }
    return first;
}

struct tow_turn *tow_budget_next(struct tow_budget *budget)
{
    for (unsigned rank; (rank = due_rank(budget)) < TOW_RANKS && budget_has_room(budget);) {
        struct tow_turn *turn = first_of(&budget->ready[rank]);
        if (account_has_room(turn->account))
            return turn;
        move(turn, &turn->account->aside[rank]);
    }
    return NULL;
}

struct tow_turn *tow_arbiter_next(struct tow_arbiter *arbiter, unsigned kind)
{
    tow_chain_each (node, &arbiter->volumes) {
        struct tow_turn *turn = tow_budget_next(&tow_volume_of(node)->budgets[kind]);
        if (turn)
            return turn;
    }
    return NULL;
}

void tow_turn_offer(struct tow_turn *turn, struct tow_account *account)
{
    if (turn->account)
        return;
    turn->account = account;
    turn->key = (struct tow_range){turn->stamp, turn->order, turn->order};
    account->budget->waiting[turn->rank]++;
    move(turn, &account->budget->ready[turn->rank]);
}

void tow_turn_withdraw(struct tow_turn *turn)
{
    struct tow_account *account = turn->account;
    if (!account)
        return;
    turn->account = NULL;
    account->budget->waiting[turn->rank]--;
    move(turn, NULL);
    bring_back(account);
}

void tow_turn_serve(struct tow_turn *turn)
{
    struct tow_budget *budget = turn->account->budget;
    uint64_t worth = tow_worth_of_turn(turn->size);
    budget->passed[turn->rank] = 0;
    for (unsigned rank = turn->rank + 1; rank < TOW_RANKS; rank++)
        budget->passed[rank] = budget->waiting[rank] ? budget->passed[rank] + worth : 0;
    struct tow_volume *volume = TOW_CONTAINER(budget - budget->kind, struct tow_volume, budgets);
    tow_chain_move(&budget->arbiter->volumes, &volume->node);
}

/* Adds the account's slots to its budget's sums, or with a `sign` of -1 takes them out. */
static void tally(const struct tow_account *account, int sign)
{
    struct tow_budget *budget = account->budget;
    budget->arbiter->held[budget->kind] += (unsigned)sign * account->held;
    budget->held += (unsigned)sign * account->held;
    if (account->stalled) {
        budget->stalled += (unsigned)sign;
    } else {
        budget->active += (unsigned)sign * account->held;
        budget->active_bytes += (uint64_t)sign * account->held_bytes;
    }
}

static void set_stalled(struct tow_account *account, bool stalled)
{
    tally(account, -1);
    account->stalled = stalled;
    tally(account, 1);
}

static void keep_ticking(struct tow_arbiter *arbiter)
{
    if (!arbiter->ticking)
        tow_task_wake_at(&arbiter->timer, tow_now() + arbiter->stall_ns / 2);
    arbiter->ticking = true;
}

void tow_account_take(struct tow_account *account, uint64_t bytes)
{
    if (!account->held) {
        account->moved_at = tow_now();
        tow_chain_append(&account->budget->holders, &account->node);
    }
    tally(account, -1);
    account->held++;
    account->held_bytes += bytes;
    tally(account, 1);
    keep_ticking(account->budget->arbiter);
}

void tow_account_advance(struct tow_account *account, uint64_t when)
{
    struct tow_budget *budget = account->budget;
    if (when <= account->moved_at)
        return;
    account->moved_at = account->proven_at = when;
    budget->moved_at = tow_max(budget->moved_at, when);
    budget->arbiter->moved_at = tow_max(budget->arbiter->moved_at, when);
    if (account->stalled)
        set_stalled(account, false);
    bring_back(account);
}

void tow_account_give(struct tow_account *account, uint64_t bytes)
{
    tally(account, -1);
    account->held_bytes -= bytes;
    if (--account->held == 0) {
        account->stalled = false;
        tow_chain_remove(&account->node);
    }
    tally(account, 1);
    bring_back(account);
}

uint64_t tow_account_moved_at(const struct tow_account *account)
{
    const struct tow_budget *budget = account->budget;
    if (!account_has_room(account))
        return account->moved_at;
    return budget->held ? budget->moved_at : budget->arbiter->moved_at;
}

/* Finding a stall counts as the budget's progress, since it lets the turns behind move up. */
static bool find_stalls(struct tow_budget *budget, uint64_t now)
{
    unsigned before = budget->stalled;
    tow_chain_each (node, &budget->holders) {
        struct tow_account *account = TOW_CONTAINER(node, struct tow_account, node);
        if (!account->stalled && account->moved_at + budget->arbiter->stall_ns <= now) {
            set_stalled(account, true);
            budget->moved_at = now;
        }
    }
    return budget->stalled > before;
}

bool tow_arbiter_find_stalls(struct tow_arbiter *arbiter)
{
    uint64_t now = tow_now();
    bool found = false;
    tow_chain_each (node, &arbiter->volumes) {
        for (unsigned kind = 0; kind < TOW_SLOT_KINDS; kind++)
            found |= find_stalls(&tow_volume_of(node)->budgets[kind], now);
    }
    return found;
}

static enum tow_step on_timer(struct tow_task *task)
{
    struct tow_arbiter *arbiter = TOW_CONTAINER(task, struct tow_arbiter, timer);
    pthread_mutex_lock(arbiter->lock);
    arbiter->ticking = false;
    arbiter->tick(arbiter);
    for (unsigned kind = 0; kind < TOW_SLOT_KINDS; kind++) {
        if (arbiter->held[kind])
            keep_ticking(arbiter);
    }
    pthread_mutex_unlock(arbiter->lock);
    return TOW_STEP_IDLE;
}

struct tow_volume *tow_arbiter_volume(const struct tow_arbiter *arbiter, uint64_t id)
{
    tow_chain_each (node, &arbiter->volumes) {
        if (tow_volume_of(node)->id == id)
            return tow_volume_of(node);
    }
    return NULL;
}

static struct tow_volume *add_volume(struct tow_arbiter *arbiter, uint64_t id)
{
    struct tow_volume *volume = tow_stock_take(&arbiter->spare_volumes);
    if (!volume)
        return NULL;
    *volume = (struct tow_volume){.id = id};
    for (unsigned kind = 0; kind < TOW_SLOT_KINDS; kind++) {
        volume->budgets[kind].arbiter = arbiter;
        volume->budgets[kind].kind = kind;
        tow_chain_init(&volume->budgets[kind].holders);
    }
    tow_chain_append(&arbiter->volumes, &volume->node);
    return volume;
}

static struct tow_ranges *tree_of(struct tow_arbiter *arbiter, uint64_t id)
{
    return &arbiter->tenants[(id * UINT64_C(0x9e3779b97f4a7c15) >> 32) % TOW_TENANT_TREES];
}

static struct tow_tenant *add_tenant(struct tow_arbiter *arbiter, uint64_t volume_id, uint64_t id)
{
    struct tow_tenant *tenant = tow_stock_take(&arbiter->spare_tenants);
    if (!tenant)
        return NULL;
    struct tow_volume *volume = tow_arbiter_volume(arbiter, volume_id);
    if (!volume && !(volume = add_volume(arbiter, volume_id))) {
        tow_stock_give(&arbiter->spare_tenants, tenant);
        return NULL;
    }
    *tenant = (struct tow_tenant){.key = {volume_id, id, id}, .volume = volume};
    for (unsigned kind = 0; kind < TOW_SLOT_KINDS; kind++)
        tenant->accounts[kind].budget = &volume->budgets[kind];
    volume->tenants++;
    tow_ranges_insert(tree_of(arbiter, id), &tenant->key);
    return tenant;
}

struct tow_tenant *tow_tenant_get(struct tow_arbiter *arbiter, uint64_t volume_id, uint64_t id)
{
    struct tow_range *key = tow_ranges_first_covering(tree_of(arbiter, id), volume_id, id, id);
    struct tow_tenant *tenant =
        key ? TOW_CONTAINER(key, struct tow_tenant, key) : add_tenant(arbiter, volume_id, id);
    if (tenant)
        tenant->uses++;
    return tenant;
}

void tow_tenant_put(struct tow_arbiter *arbiter, struct tow_tenant *tenant)
{
    if (--tenant->uses)
        return;
    if (--tenant->volume->tenants == 0) {
        tow_chain_remove(&tenant->volume->node);
        tow_stock_give(&arbiter->spare_volumes, tenant->volume);
    }
    tow_ranges_remove(tree_of(arbiter, tenant->key.start), &tenant->key);
    tow_stock_give(&arbiter->spare_tenants, tenant);
}

void tow_arbiter_init(struct tow_arbiter *arbiter, uint64_t stall_ns, pthread_mutex_t *lock,
                      void (*tick)(struct tow_arbiter *), struct tow_loop *loop,
                      struct tow_ref *owner)
{
    arbiter->stall_ns = stall_ns;
    arbiter->lock = lock;
    arbiter->tick = tick;
    arbiter->spare_volumes = (struct tow_stock){sizeof(struct tow_volume), SPARES_MAX};
    arbiter->spare_tenants = (struct tow_stock){sizeof(struct tow_tenant), SPARES_MAX};
    tow_chain_init(&arbiter->volumes);
    tow_task_init(&arbiter->timer, loop, owner, on_timer, NULL);
}

void tow_arbiter_destroy(struct tow_arbiter *arbiter)
{
    tow_stock_clear(&arbiter->spare_volumes);
    tow_stock_clear(&arbiter->spare_tenants);
}
