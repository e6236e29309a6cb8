/* Accepts connections in NIXL's socket protocol. */
#pragma once

#include "base/loop.h"
#include "exchange/options.h"
#include "towline/agent.h"

struct tow_listener;

/* `loop` has one worker. */
tow_status tow_listener_create(tow_agent *agent, const struct tow_options *options,
                               struct tow_loop *loop, struct tow_listener **listener);
uint16_t tow_listener_port(const struct tow_listener *listener);

/* Stops listening. Connections that it has are still served. */
void tow_listener_refuse(struct tow_listener *listener);

/* Call once the loop has stopped. */
void tow_listener_destroy(struct tow_listener *listener);
