/* Works out which of this host's NICs lead to which of a peer's, from the subnets and the routing
 * tables. Nothing is sent. */
#pragma once

#include "backends/tcp/addresses.h"
#include "backends/tcp/nics.h"

enum {
    TOW_PAIR_WAYS = 4,
    TOW_PAIRS_MAX = 256
};

/* One of this host's addresses, and one of the peer's that it leads to. */
struct tow_way {
    union tow_ip from, to;
};

/* A NIC of this host and one of the peer's, with a few ways between them. */
struct tow_pair {
    char nic[IF_NAMESIZE];
    uint16_t far_nic;
    bool shares_subnet;
    unsigned likeness; /* the most leading bits that the addresses of one way have in common */
    struct tow_way ways[TOW_PAIR_WAYS];
    size_t way_count;

    /* For tow_pairs_choose(). */
    bool is_chosen;  /* it has a link, or is to get one */
    bool is_in_vain; /* its link has never worked, so its NICs count as unused */
};

struct tow_pairs {
    struct tow_pair *at; /* from malloc */
    size_t count, capacity;
    size_t far_nic_count;
};

/* Lists the pairs that may work, the likeliest first. `pairs` starts zeroed. */
tow_status tow_pairs_find(struct tow_pairs *pairs, const struct tow_nics *nics,
                          const struct tow_far_addresses *far);

/* Chooses more of the pairs, so that each NIC at either end is in one, and few are in several.
 * Returns how many are chosen in all. */
size_t tow_pairs_choose(struct tow_pairs *pairs);

/* Whether packets on this way leave by the NIC. */
bool tow_way_leaves_by(const struct tow_way *way, const char *nic);
