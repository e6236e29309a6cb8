/* Keeps tcp's bytes to the NICs that the user has named: in TOW_BIND if that is set, and else for
 * UCX.
 *
 * A target lists only the addresses of those NICs in its metadata, and an initiator dials only the
 * addresses that it reaches through them. Traffic within the host is never limited. If bytes do
 * leave by another NIC, the agent warns. */
#pragma once

#include "base/codec.h"
#include "engines/wire/address_book.h"
#include "spi/services.h"

struct tow_nics {
    char *list;                /* in UCX's syntax; NULL if there is no limit */
    const char *setting;       /* where the list is from */
    struct tow_writer of_rdma; /* the interfaces of the RDMA ports in the list */

    /* No other NIC may stand in. That is so if the list names an interface that has an address, and
     * so was written with IP traffic in mind. A list of RDMA ports says less, since those work
     * without IP, and so does TOW_BIND, which is about listening. Either is ignored where it would
     * leave a peer out of reach. */
    bool is_strict;
    atomic_bool has_warned;
};

/* Remembers how well the named NICs reach one peer's addresses. It starts zeroed. */
struct tow_nics_memo {
    _Atomic uint64_t edition_and_reach;
};

/* Reads the list of NICs from the settings, whose TOW_BIND has the items `bound`. `nics` starts
 * zeroed, and must be destroyed even if this fails. */
tow_status tow_nics_init(struct tow_nics *nics, const struct tow_settings *settings,
                         const struct tow_bind_items *bound);

/* Whether an entry from getifaddrs(3) is an address to send from to other hosts. */
bool tow_nics_allow(const struct tow_nics *nics, const struct ifaddrs *one);

/* Frees the list. */
void tow_nics_destroy(struct tow_nics *nics);

/* As tow_ips_of_interfaces(), for loopback and the named NICs. */
tow_status tow_nics_addresses(const struct tow_nics *nics, struct tow_ips *list, int family,
                              uint16_t port);

/* As tow_dial(), for one of the addresses in `book`. It fails with ENETUNREACH in errno if the
 * connection would leave by the wrong NIC. */
tow_status tow_nics_dial(const struct tow_nics *nics, struct tow_address_book *book,
                         struct tow_nics_memo *memo, const struct tow_address *address, int *fd);

/* Warns, once, if a connected socket sends by a NIC that is not named. */
void tow_nics_check(struct tow_nics *nics, int fd);
