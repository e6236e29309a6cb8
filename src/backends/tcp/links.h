/* The links from tcp to a peer on another host: a wire client for each pair of NICs, under a
 * striper. */
#pragma once

#include "backends/tcp/pairing.h"
#include "engines/wire/client.h"
#include "schedule/striper.h"

struct tow_tcp_links {
    struct tow_striper striper;
    struct tow_link first;          /* link 0, whose client dials any of the peer's addresses */
    struct tow_wire_client *client; /* of `first`; the other links' clients are made like it */
    const struct tow_nics *nics;
    uint64_t pause; /* between two surveys */

    pthread_mutex_t lock;         /* guards `far`, and the ways of each link */
    struct tow_far_addresses far; /* from the last metadata */
};

/* Sets up zeroed links around a new client. They live inside the client's owner, and must be
 * destroyed even if this fails. */
tow_status tow_tcp_links_init(struct tow_tcp_links *links, struct tow_wire_client *client,
                              struct tow_ref *owner, const struct tow_nics *nics, const char *peer);

/* Takes over the addresses from the peer's metadata, and leaves `far` empty. */
void tow_tcp_links_readdress(struct tow_tcp_links *links, struct tow_far_addresses *far);

/* Closes the connections of every link, once there is no op. */
void tow_tcp_links_disconnect(struct tow_tcp_links *links);

/* Call it from the owner's destructor. */
void tow_tcp_links_destroy(struct tow_tcp_links *links);
