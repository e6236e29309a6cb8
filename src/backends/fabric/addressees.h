/* The other outlets that one outlet sends to.
 *
 * efa numbers the messages between two outlets, and waits for any that is missing. So a pair is no
 * good once a send has failed, or one side has forgotten the other. Only a target forgets, and only
 * long after the last use. An initiator takes a new outlet instead. */
#pragma once

#include "backends/fabric/library.h"
#include "base/chain.h"
#include "base/ranges.h"

/* The address of an outlet. It crosses the network, so its layout is fixed. */
struct tow_fabric_address {
    uint32_t size;
    uint8_t bytes[60]; /* zeros follow the address */
};

struct tow_fabric_addressee {
    struct tow_range by_hash;
    struct tow_chain in_unused;
    struct tow_fabric_address address;
    fi_addr_t number;
    unsigned users;
    uint64_t unused_at;
    unsigned sends;  /* datagrams to it that have not completed */
    bool has_spoken; /* a datagram has come from it */
    bool is_spoilt;  /* a datagram to or from it may have been lost */
};

struct tow_fabric_addressees {
    struct fid_av *av;
    uint32_t address_size;
    struct tow_ranges by_hash;
    struct tow_chain unused; /* those with no user, the oldest first */
    unsigned unused_count;
};

/* Gives the addressee with a peer's address, and counts one more user of it. */
tow_status tow_fabric_addressee_take(struct tow_fabric_addressees *all,
                                     const struct tow_fabric_address *address,
                                     struct tow_fabric_addressee **addressee);

/* Counts one user less. */
void tow_fabric_addressee_drop(struct tow_fabric_addressees *all,
                               struct tow_fabric_addressee *addressee);

/* For a target: forgets those that have long been unused, or are too many. */
void tow_fabric_addressees_prune(struct tow_fabric_addressees *all);

/* For an initiator: whether so many are unused that a new outlet is due. */
bool tow_fabric_addressees_are_many(const struct tow_fabric_addressees *all);

/* For an initiator on efa: whether the outlet may be out of step with this address. */
bool tow_fabric_addressee_is_doubtful(const struct tow_fabric_addressees *all,
                                      const struct tow_fabric_address *address);

/* Frees them all, once the endpoint is closed. */
void tow_fabric_addressees_close(struct tow_fabric_addressees *all);
