/* How UCX's devices relate to this host's IP addresses. A TCP or RoCE device takes an IP address
 * when its worker is made, and never follows a change. */
#pragma once

#include "base/codec.h"
#include "net/net.h"

#include <ifaddrs.h>

enum {
    TOW_UCX_HOMES_MAX = 128 /* UCX has no more devices */
};

struct tow_ucx_ip {
    uint8_t size; /* 4, 16, or 0 for none */
    uint8_t bytes[16];
};

/* `address` may be NULL, or of any family. */
struct tow_ucx_ip tow_ucx_ip_of(const struct sockaddr *address);

/* Whether the addresses of `bind` include `ip`. */
bool tow_ucx_is_bound(const struct tow_addresses *bound, struct tow_ucx_ip ip);

/* Whether the addresses of `bind` include every IP address. */
bool tow_ucx_binds_all(const struct tow_addresses *bound);

/* Whether `one`, which is an entry of `all`, is the address that UCX's TCP transport takes on its
 * interface. */
bool tow_ucx_would_listen_on(const struct ifaddrs *all, const struct ifaddrs *one);

/* A home is the IP address that one device in a worker's address has taken. */
struct tow_ucx_home {
    size_t device; /* its position among the devices */
    unsigned transports;
    struct tow_ucx_ip ip;
};

struct tow_ucx_homes {
    struct tow_ucx_home at[TOW_UCX_HOMES_MAX];
    size_t count;
};

/* Finds the homes in the address of a worker that has just been made. Loopback is left out. */
tow_status tow_ucx_homes_find(struct tow_ucx_homes *homes, struct tow_reader address);

/* The entry of `all` that has this IP address, or NULL. */
const struct ifaddrs *tow_ucx_interface_with(const struct ifaddrs *all, struct tow_ucx_ip ip);

/* Writes the worker's address, without the transports of the devices whose IP address has gone.
 *
 * It leaves out rc_gda too. NIXL asks UCX for UCP_FEATURE_DEVICE, and would choose lanes on that
 * transport. Towline's side would choose none, and UCX fails a connection whose lanes differ. */
void tow_ucx_homes_put_address(const struct tow_ucx_homes *homes, struct tow_reader address,
                               struct tow_writer *out);
