/* NIXL's prepared lists and requests. */
#pragma once

#include "nixl/model/agent.h"

struct nx_prepared {
    tow_prepared *prepared;
    unsigned backends;
    tow_memory type;
    bool initiator; /* prepared under the empty name */
    bool own;       /* prepared under that, or under the agent's own name */
};

struct nx_request {
    tow_request *request;
    unsigned backend;
    bool from_prepared, telemetry;
};

struct nx_telemetry {
    uint64_t start_us, post_us, transfer_us, bytes, blocks;
};

nx_status nx_prepare(struct nx_agent *agent, const char *peer, const tow_list *list,
                     const struct nx_options *options, struct nx_prepared *prepared);

/* Indices of one side. A negative one reads as too large. */
struct nx_indices {
    const struct nx_prepared *list;
    const uint32_t *at;
    size_t count;
};

nx_status nx_request_make(struct nx_agent *agent, int operation, struct nx_indices local,
                          struct nx_indices remote, const struct nx_options *options,
                          struct nx_request *request);
nx_status nx_request_create(struct nx_agent *agent, int operation, const tow_list *local,
                            const tow_list *remote, const char *peer,
                            const struct nx_options *options, struct nx_request *request);

/* Given options replace the notification, even with none. NULL keeps it. */
nx_status nx_request_post(const struct nx_request *request, const struct nx_options *options);

nx_status nx_request_estimate(const struct nx_request *request, int64_t *duration_us,
                              int64_t *margin_us);
nx_status nx_request_telemetry(const struct nx_request *request, struct nx_telemetry *telemetry);
