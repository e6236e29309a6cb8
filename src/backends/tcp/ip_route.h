/* Asks the kernel's routing tables which way a packet would go. Nothing is sent. */
#pragma once

#include "net/net.h"

enum tow_ip_way {
    TOW_WAY_UNKNOWN, /* the kernel cannot be asked, as in some sandboxes */
    TOW_WAY_NONE,
    TOW_WAY_ON_HOST, /* the destination is this host's own */
    TOW_WAY_OUT
};

/* Looks up the way to `to`. `from` is one of this host's addresses, or NULL to let the kernel
 * choose. For TOW_WAY_OUT it writes the outgoing interface's name, in at most IF_NAMESIZE bytes. */
enum tow_ip_way tow_ip_way_to(const union tow_ip *to, const union tow_ip *from, char *interface);

/* Whether `interface` has a route to the address, even if the kernel prefers another interface. */
bool tow_ip_has_route(const union tow_ip *to, const char *interface);
