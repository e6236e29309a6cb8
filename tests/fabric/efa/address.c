/* The addresses of endpoints. Each endpoint binds an abstract Unix socket that is named after its
 * address. The name outlasts a freeze, and goes at once when the endpoint closes or its process
 * dies. */
#include "double.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define ADDRESS_MAGIC 0xefad0b1eefad0b1eULL

_Static_assert(sizeof(struct address) == 32, "EFA's addresses have 32 bytes");

static struct sockaddr_un beacon_name(const struct address *address)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "efa-double-%" PRIx64 "-%u-%u",
             address->id, address->nic, address->port);
    return name;
}

int address_create(struct address *address, unsigned nic, unsigned port)
{
    *address = (struct address){ADDRESS_MAGIC, unique_number(), nic, port};
    struct sockaddr_un name = beacon_name(address);
    int beacon = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (beacon < 0 || bind(beacon, (struct sockaddr *)&name, sizeof name) != 0)
        die("cannot bind an endpoint's Unix socket: %s", strerror(errno));
    return beacon;
}

bool address_is_valid(const struct address *address)
{
    return address->magic == ADDRESS_MAGIC && address->nic < NICS_MAX && address->port &&
           address->port <= UINT16_MAX;
}

/* A socket that is connected elsewhere refuses with EPERM, which also shows that it exists. */
bool address_is_alive(const struct address *address, int prober)
{
    struct sockaddr_un name = beacon_name(address);
    return connect(prober, (struct sockaddr *)&name, sizeof name) == 0 || errno != ECONNREFUSED;
}
