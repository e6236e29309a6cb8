/* The one port of all the processes that share a metrics directory.
 *
 * The first process takes the lock by which NIXL's ranks elect a server, and listens. It hands the
 * lock and the listening sockets themselves to each later process, which hands them on in turn. So
 * whichever is awake accepts a scrape, and the port stays open until the last has gone.
 *
 * A process that finds the lock or the port held by anything else keeps trying. */
#pragma once

#include "export/endpoint.h"

struct tow_shared_port;

/* Gives `endpoint` its sockets, at once if this process is the first, and otherwise later on the
 * loop's one worker. It never waits for another process. */
tow_status tow_shared_port_open(struct tow_loop *loop, const char *directory,
                                const struct tow_addresses *addresses,
                                struct tow_scrape_endpoint *endpoint,
                                struct tow_shared_port **port);

/* The loop must have stopped. Destroy the endpoint first, so that the next holder of the lock finds
 * the port free. Takes NULL too. */
void tow_shared_port_close(struct tow_shared_port *port);
