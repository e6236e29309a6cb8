/* Several links between the two hosts of hosts.h. Link i joins the interface near<i>, which has the
 * address 10.204.<i>.1, with far<i>, which has 10.204.<i>.2. */
#pragma once

#include "support/hosts.h"

#include "support/pair.h"

enum {
    LINKS_MAX = 8
};

enum link_fault {
    LINK_NO_CARRIER, /* the far end is set down */
    LINK_SILENT,     /* it drops every packet, and keeps its carrier */
    LINK_STUCK       /* it holds every packet back, and delivers them when it is mended */
};

/* Replaces all links between the hosts, the one that two_hosts.sh has made too, with `count` new
 * ones. Link i carries `megabits[i]` per second each way, or as much as it can if that is 0. */
void links_make(unsigned count, const unsigned *megabits);

void link_break(unsigned link, enum link_fault fault);

/* Undoes link_break(). */
void link_mend(unsigned link);

/* The bytes that have crossed the link either way. The calling thread is on the near host. */
uint64_t link_bytes(unsigned link);

/* What the initiator says of the link that leaves by near<link>. It is down if there is none. */
tow_link_info link_info(struct pair *pair, unsigned link);

/* Makes transfers until the initiator has exactly these links up, as bits by number. */
void links_await(struct pair *pair, unsigned links);

/* Posts a request, and waits until the link has carried some of it. */
void link_post_onto(tow_request *request, unsigned link);

/* For one of two links, which is broken. Checks that it has failed more than `failures` times, for
 * a reason with these words, and that it is used again once it is mended. */
void link_assert_returns(struct pair *pair, unsigned link, uint64_t failures, const char *reason);
