/* A NIXL agent on top of a Towline one: its backends, its checks and its quirks. */
#pragma once

#include "nixl/model/plugins.h"

#include <pthread.h>

#ifdef __cplusplus
extern "C++" {
#include <atomic>
}
using std::atomic_uint;
#else
#include <stdatomic.h>
#endif

/* Bounds one call for notifications against senders that never pause. */
enum {
    NX_TAKEN_PER_CALL = 1 << 20
};

struct nx_config {
    bool listen, telemetry;
    uint16_t port;
};

/* NIXL's optional arguments. Zeroed, they ask for nothing. */
struct nx_options {
    unsigned backends; /* bits by plugin; 0 is any */
    bool notifies, skip_merge, with_connection;
    tow_bytes notification;
    const char *host, *label; /* NULL or empty if unset */
    uint16_t port;            /* 0 is the default */
};

struct nx_agent {
    tow_agent *agent;
    tow_discovery *discovery;
    tow_exporter *exporter;
    bool telemetry;
    pthread_mutex_t lock;
    atomic_uint backends;
    struct nx_params params[NX_PLUGINS]; /* set before the backend's bit is */
};

nx_status nx_agent_init(struct nx_agent *agent, const char *name, const struct nx_config *config);

/* Fails if a frozen peer may still touch the agent's memory. It is gone either way. */
nx_status nx_agent_destroy(struct nx_agent *agent);

nx_status nx_backend_create(struct nx_agent *agent, const char *name,
                            const struct nx_params *params, unsigned *backend);
nx_status nx_backend_check(const struct nx_agent *agent, unsigned backend);

/* The agent's backends that `options` allows and that serve memory of `type`; fails if none. */
nx_status nx_backends_for(const struct nx_agent *agent, const struct nx_options *options,
                          tow_memory type, unsigned *backends);

/* Fails with `status` unless `options` allows a backend that reaches other agents. */
nx_status nx_check_remote_backend(const struct nx_agent *agent, const struct nx_options *options,
                                  nx_status status);

/* The name as Towline takes it: NULL for the agent itself. */
const char *nx_peer_name(const struct nx_agent *agent, const char *name);

nx_status nx_register(struct nx_agent *agent, const tow_list *list,
                      const struct nx_options *options);
nx_status nx_deregister(struct nx_agent *agent, const tow_list *list,
                        const struct nx_options *options);

/* `answers` has room for each block. */
nx_status nx_query(struct nx_agent *agent, const tow_list *list, const struct nx_options *options,
                   struct nx_answer *answers);

nx_status nx_connect(struct nx_agent *agent, const char *peer);
nx_status nx_notify(struct nx_agent *agent, const char *peer, const void *data, size_t size,
                    const struct nx_options *options);
