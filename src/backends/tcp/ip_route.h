/* Asks the kernel which way a packet would go, and by what NIC. Nothing is sent. */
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

/* A network card, or whatever else has no interface beneath it. */
struct tow_nic {
    char name[IF_NAMESIZE];
    unsigned index;
    bool has_carrier;
};

/* Finds the NIC of an interface, which is another one for a VLAN or a macvlan. Returns false if
 * there is no such interface, or if the kernel does not tell. */
bool tow_nic_of(unsigned index, struct tow_nic *nic);

/* As tow_nic_of(), by name. The name may end in an address's label, as eth0:1 does. */
bool tow_nic_named(const char *interface, struct tow_nic *nic);
