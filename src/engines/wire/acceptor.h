/* The target's half of the handshake. An acceptor takes connections from a listening socket, and
 * passes on each one that proves in time that it holds the secret. It refuses a connection whose
 * descriptor is reserved for the application (see tow_fd_is_reserved()). */
#pragma once

#include "engines/wire/handshake.h"
#include "net/net.h"

/* Receives a connection that has passed the handshake. It runs on a worker and takes over `fd`. */
typedef void (*tow_welcome)(void *arg, int fd, const struct tow_hello *hello);

struct tow_acceptor;

/* Serves a listening socket to holders of `secrets`, until the loop stops. Sets `*fd` to -1 once it
 * has taken it over. */
tow_status tow_acceptor_start(struct tow_services *services, struct tow_secrets secrets, int *fd,
                              bool is_tcp, tow_welcome welcome, void *arg);

/* As tow_acceptor_start(), for a TCP socket that may have to close before the loop stops. On
 * success the caller must pass `*acceptor` to tow_acceptor_close() or tow_acceptor_release(). */
tow_status tow_acceptor_open(struct tow_services *services, struct tow_secrets secrets, int *fd,
                             tow_welcome welcome, void *arg, struct tow_acceptor **acceptor);

/* Stops listening soon, and drops the handle. Connections that it has accepted stay. */
void tow_acceptor_close(struct tow_acceptor *acceptor);

/* Drops the handle. The acceptor goes on listening until the loop stops. */
void tow_acceptor_release(struct tow_acceptor *acceptor);
