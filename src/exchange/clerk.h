/* The thread that talks to a store, which is etcd or a TCPStore, and its queue of orders. */
#pragma once

#include "base/chain.h"
#include "exchange/ledger.h"
#include "exchange/options.h"
#include "exchange/place.h"
#include "towline/agent.h"

struct tow_clerk {
    tow_agent *agent;
    const struct tow_options *options;
    struct tow_ledger *ledger;
    int wake_fd;          /* an eventfd, written after each order and after `stopping` is set */
    atomic_bool stopping; /* set under the lock */

    /* The rest is private to clerk.c. */
    const struct tow_store_kind *kind;
    void *state;
    struct tow_chain node; /* among the running clerks, until the thread has been joined */
    pthread_t thread;
    pthread_mutex_t lock;
    struct tow_chain orders;
};

struct tow_order {
    struct tow_chain node;
    enum tow_order_verb {
        TOW_PUBLISH,
        TOW_LOOK_UP,
        TOW_UNPUBLISH
    } verb;
    struct tow_place place;
    tow_bytes blob; /* to publish; already encrypted */
    char name[];    /* of the agent that it is about */
};

struct tow_store_kind {
    const char *thread_name;

    /* Names the key of an agent's label. Any thread may call it. */
    tow_status (*locate)(struct tow_place *place, const struct tow_options *options,
                         const char *agent, const char *label);

    /* Makes the state that the calls below get. It does not wait for the network. */
    tow_status (*open)(struct tow_clerk *clerk, void **state);

    /* The thread's work. It calls tow_clerk_take_orders() until the clerk is stopping and once
     * more, then removes the agent's keys and settles all that it was given. */
    void (*serve)(void *state);

    /* Takes over an order's `place` and `blob`, and settles one piece of the ledger's work, now or
     * later. */
    void (*take)(void *state, const struct tow_order *order);

    /* Frees the state: on the thread after serve(), or at once if the thread cannot start. */
    void (*close)(void *state);
};

/* Every argument must outlive the result. */
tow_status tow_clerk_create(const struct tow_store_kind *kind, tow_agent *agent,
                            const struct tow_options *options, struct tow_ledger *ledger,
                            struct tow_clerk **clerk);

/* Makes the thread drop its work and remove the agent's keys. */
void tow_clerk_stop(struct tow_clerk *clerk);

/* Stops the thread and waits for it. */
void tow_clerk_destroy(struct tow_clerk *clerk);

/* Queues an order, and takes over `blob` even on failure. TOW_UNPUBLISH has a NULL `label`. */
tow_status tow_clerk_order(struct tow_clerk *clerk, enum tow_order_verb verb, const char *name,
                           const char *label, tow_bytes blob);

/* For serve(): passes on the queued orders, and says whether there were any. */
bool tow_clerk_take_orders(struct tow_clerk *clerk);

/* Has exit() stop every clerk. Exit handlers run in reverse, so each kind of store calls this once,
 * after it has started the libraries that its thread uses. */
void tow_clerks_stop_at_exit(void);

extern const struct tow_store_kind tow_etcd_kind, tow_tcpstore_kind;
