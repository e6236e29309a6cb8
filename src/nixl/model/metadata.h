/* NIXL's metadata calls. Those that send go to a listener if the options name a host, and else to
 * the store, which is etcd or a TCPStore. A NULL `regions` means all of them. */
#pragma once

#include "nixl/model/agent.h"

nx_status nx_metadata_get(struct nx_agent *agent, const tow_list *regions,
                          const struct nx_options *options, tow_bytes *blob);

/* `name` has room for TOW_NAME_MAX + 1 bytes. */
nx_status nx_metadata_load(struct nx_agent *agent, const void *blob, size_t size, char *name);

/* `list` may be NULL. */
nx_status nx_metadata_check(struct nx_agent *agent, const char *peer, const tow_list *list);
nx_status nx_metadata_invalidate(struct nx_agent *agent, const char *peer);

nx_status nx_metadata_send(struct nx_agent *agent, const tow_list *regions,
                           const struct nx_options *options);
nx_status nx_metadata_fetch(struct nx_agent *agent, const char *peer,
                            const struct nx_options *options);
nx_status nx_metadata_withdraw(struct nx_agent *agent, const struct nx_options *options);
