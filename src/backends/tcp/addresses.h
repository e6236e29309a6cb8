/* The addresses in tcp's part of the metadata, each with a number for its NIC. */
#pragma once

#include "base/codec.h"
#include "net/net.h"

/* An address that no interface of its host has, as behind NAT. All such count as on one NIC. */
#define TOW_NIC_UNKNOWN UINT16_MAX

/* It starts zeroed, and needs tow_far_addresses_free(). */
struct tow_far_addresses {
    struct tow_ips ips;
    uint16_t *nics; /* 0 for loopback, and from a release that does not stripe */
    size_t nics_capacity;
};

/* Writes each address: its size (4 or 16) as a u8, its bytes, and its port and its NIC's number as
 * a u16 each. */
tow_status tow_addresses_put(const struct tow_ips *list, struct tow_writer *out);

/* Appends those of the addresses in `in` that are loopback addresses, or those that are not. */
tow_status tow_far_addresses_read(struct tow_far_addresses *list, struct tow_reader in,
                                  bool loopback);

void tow_far_addresses_free(struct tow_far_addresses *list);

/* Whether the NIC of this host that tow_addresses_put() gives this number has no carrier. */
bool tow_nic_is_down(uint16_t number);
