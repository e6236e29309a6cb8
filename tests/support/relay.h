/* A TCP relay on loopback, which keeps what passes and can be cut. */
#pragma once

#include "support/check.h"

struct relay;

/* A socket that listens on a loopback port, and does not block. */
int listen_anywhere(uint16_t *port);

/* A loopback port that was free a moment ago. */
uint16_t free_port(void);

/* A blocking connection to a loopback port. */
int connect_to_port(uint16_t port);

struct relay *relay_start(uint16_t to_port, uint16_t *port);

/* Closes the connections that it has now. */
void relay_cut(struct relay *relay);

/* Flips a bit of the byte that comes `offset` from now, in one direction. Call it while quiet. */
void relay_flip(struct relay *relay, bool to_server, size_t offset);

/* Returns the first megabyte that passed, in both directions. */
tow_bytes relay_stop(struct relay *relay);
