/* Chooses which of two hosts' NICs to join by links. NICs are numbered from 0 here, and a set of
 * them has a bit for each. */
#pragma once

#include "net/net.h"

enum {
    TOW_RMA_NICS_MAX = 32
};

enum tow_rma_side {
    TOW_RMA_LOCAL,
    TOW_RMA_REMOTE
};

/* Where a NIC is in the network. */
struct tow_rma_place {
    uint8_t is_rdma;
    uint8_t ip_size; /* 4, 16, or 0 if it has no IP address, as on InfiniBand */
    uint8_t subnet;  /* the length of its subnet's prefix */
    uint8_t reach;   /* it has a route to each address that shares so many leading bits with `ip` */
    uint8_t ip[16];
};

/* Sets the place's `ip` and `subnet` from an IP address and its netmask, which may be NULL. */
void tow_rma_place_at(struct tow_rma_place *place, const struct sockaddr *ip,
                      const struct sockaddr *mask);

/* A local NIC and a remote one. */
struct tow_rma_pair {
    unsigned nics[2]; /* by side */
    bool is_in_vain;  /* its link has been tried, and has never answered */
};

struct tow_rma_pairing {
    struct tow_rma_place places[2][TOW_RMA_NICS_MAX]; /* by side */
    unsigned counts[2];
    struct tow_rma_pair pairs[TOW_RMA_NICS_MAX]; /* that have been chosen */
    unsigned pair_count;
};

/* Finds the best pair to add among two sets of NICs, one for each side. It joins two NICs that have
 * no working link within those sets. With `uses_all` it also gives a link to a NIC that has never
 * had one, even if its partner has to serve two. Returns false if there is no such pair. */
bool tow_rma_pairing_next(const struct tow_rma_pairing *pairing, const uint32_t *sets,
                          bool uses_all, struct tow_rma_pair *pair);
