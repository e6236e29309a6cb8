/* The target's end of the wire. It checks every span against the agent's regions. */
#ifndef TOW_ENGINES_WIRE_SERVER_H
#define TOW_ENGINES_WIRE_SERVER_H

#include "engines/wire/handshake.h"
#include "engines/wire/roster.h"
#include "engines/wire/stream.h"

/* Needs no cleaning up once the loop has stopped. */
struct tow_wire_server {
    struct tow_services *services;
    const struct tow_stream_kind *kind;
    uint8_t domain;
    struct tow_roster roster;
};

void tow_wire_server_init(struct tow_wire_server *server, struct tow_services *services,
                          const struct tow_stream_kind *kind, uint8_t domain);

/* A tow_welcome: serves `fd` until it closes or the loop stops. */
void tow_wire_serve(void *server, int fd, const struct tow_hello *hello);

#endif
