/* An agent's settings: its own, and each backend's. docs/settings.md lists them. */
#pragma once

#include "memory/cache.h"
#include "requests/requests.h"

struct tow_agent_settings {
    struct tow_settings common;
    struct tow_request_settings requests;
    struct tow_cache_settings cache;
    char *routes, *trace; /* NULL if unset */
    uint64_t inbox_bytes, metrics_peers;
    bool adopt, top, polls_busily;
    void *of_backend[TOW_BACKENDS_MAX]; /* by id; NULL if the backend declares none */
};

/* `settings` starts zeroed, and must be freed even if this fails. */
tow_status tow_agent_settings_read(struct tow_agent_settings *settings, const tow_setting *given);

/* Reads one backend's settings afresh, `with_nics` also the choice of NICs, all or none. Other keys
 * fail. */
tow_status tow_agent_settings_change(struct tow_agent_settings *settings,
                                     const struct tow_backend *backend, bool with_nics,
                                     const tow_setting *given);

void tow_agent_settings_free(struct tow_agent_settings *settings);
