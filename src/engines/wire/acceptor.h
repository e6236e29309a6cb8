/* The target's half of the handshake: accepts connections, and passes on those that prove
 * themselves in time. It keeps none on a descriptor that is reserved for the application. */
#ifndef TOW_ENGINES_WIRE_ACCEPTOR_H
#define TOW_ENGINES_WIRE_ACCEPTOR_H

#include "engines/wire/handshake.h"
#include "net/net.h"

/* Runs on a worker and takes over `fd`. */
typedef void (*tow_welcome)(void *arg, int fd, const struct tow_hello *hello);

struct tow_acceptor;

/* Serves a listening socket to holders of `secret`, until the loop stops. Sets `*fd` to -1 once it
 * has taken it over. */
tow_status tow_acceptor_start(struct tow_services *services, const uint8_t *secret, int *fd,
                              bool is_tcp, tow_welcome welcome, void *arg);

/* The same for TCP. Unless it fails, it also gives a handle that one of the next two must end. */
tow_status tow_acceptor_open(struct tow_services *services, const uint8_t *secret, int *fd,
                             tow_welcome welcome, void *arg, struct tow_acceptor **acceptor);

/* Stops listening soon, and drops the handle. Connections that it has accepted stay. */
void tow_acceptor_close(struct tow_acceptor *acceptor);

/* Drops the handle, and leaves the acceptor to the loop. */
void tow_acceptor_release(struct tow_acceptor *acceptor);

#endif
