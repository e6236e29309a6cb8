/* Keeps this agent's keys in etcd equal to what it has published. */
#pragma once

#include "base/chain.h"
#include "exchange/ledger.h"
#include "exchange/store.h"

/* The owner sets the first three fields, and zeroes the rest. */
struct tow_publisher {
    struct tow_store *store;
    struct tow_waiters waiters;
    struct tow_chain records;
    int64_t lease;     /* the one under which the records were written */
    int64_t abandoned; /* a lease that is yet to be revoked, */
    char *marker;      /* and the marker that holds it */
};

/* Publishes a blob, taking over both arguments. It settles one piece of the ledger's work, now or
 * later. */
void tow_publisher_add(struct tow_publisher *publisher, struct tow_place place, tow_bytes blob);

/* Unpublishes everything. It too settles one piece of the ledger's work. */
void tow_publisher_clear(struct tow_publisher *publisher);

/* Takes note of a change in etcd. With NULL, any key may have changed. */
void tow_publisher_notice(struct tow_publisher *publisher, const struct tow_change *change);

bool tow_publisher_has_work(const struct tow_publisher *publisher);

/* A failure means that etcd could not serve, and the work is still to do. */
tow_status tow_publisher_work(struct tow_publisher *publisher);

/* Removes the keys if it can, and frees everything. */
void tow_publisher_close(struct tow_publisher *publisher);
