/* Which requests use each of the agent's regions, so that a deregistration looks at no others.
 *
 * Posts pay nothing for this. A deregistration first enters the requests that have become active
 * since the last one, and each then stays entered until it is freed. */
#pragma once

#include "peers/table.h"
struct tow_request;

struct tow_users {
    pthread_mutex_t entering; /* held while requests are entered; taken before any peer's lock */
    bool incomplete;          /* under `entering`: memory ran out, so a request may be missing */

    pthread_mutex_t lock;   /* taken after any peer's */
    struct tow_ranges uses; /* by region, then by request */
    struct tow_chain peers; /* those that have posted since the last deregistration */
};

void tow_users_init(struct tow_users *users);

/* Under the peer's lock, before a post checks that its regions are alive. */
void tow_users_expect(struct tow_users *users, struct tow_peer *peer);

/* For a peer that takes no more posts. */
void tow_users_drop_peer(struct tow_users *users, struct tow_peer *peer);
/* For a request that is being freed. */
void tow_users_drop_request(struct tow_users *users, struct tow_request *request);

/* Fails the requests that use any of these dead regions, and returns when they have ended. */
void tow_users_stop(struct tow_users *users, struct tow_peers *peers,
                    const struct tow_regions *dead);
