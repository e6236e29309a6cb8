/* Looks up a host name on a thread of its own, which nobody ever has to wait for. */
#pragma once

#include "base/loop.h"
#include "exchange/options.h"
#include "net/net.h"

struct tow_resolver;

/* Starts with `*resolver` NULL. Returns TOW_PENDING and later wakes `task`, which calls again. An
 * address in digits is answered at once. */
tow_status tow_resolve(struct tow_resolver **resolver, struct tow_task *task, const char *host,
                       uint16_t port, struct tow_addresses *found);

/* A caller without a task passes NULL above, and calls again once this is readable. */
int tow_resolver_fd(const struct tow_resolver *resolver);

/* Gives up a lookup, if there is one. `task` is NULL in its owner's destructor. */
void tow_resolver_release(struct tow_resolver **resolver, struct tow_task *task);
