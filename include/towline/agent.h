/* Agents and their notifications. Every call is thread-safe. */
#ifndef TOWLINE_AGENT_H
#define TOWLINE_AGENT_H

#include "towline/types.h"

typedef struct tow_agent tow_agent;

/* Creates an agent and starts its workers. `settings` may be NULL; each overrides the variable
 * TOW_<KEY> (see docs/settings.md). An unknown key or a bad value is TOW_ERR_INVALID. */
TOW_API tow_status tow_agent_create(const char *name, const tow_setting *settings,
                                    tow_agent **agent);

/* Opens the routes of an agent that was created with the routes "none", and which until then can
 * neither export nor load metadata. `routes` is as that setting; NULL means TOW_ROUTES. */
TOW_API tow_status tow_agent_open_routes(tow_agent *agent, const char *routes);

/* Replaces all the settings whose keys start with "ucx_". It fails once the routes are open. */
TOW_API tow_status tow_agent_configure_ucx(tow_agent *agent, const tow_setting *settings);

/* The same for the keys that start with "fabric_". */
TOW_API tow_status tow_agent_configure_fabric(tow_agent *agent, const tow_setting *settings);

/* Call this before closing to let detached requests finish. It waits until they and the queued
 * notifications have ended, and logs those that fail. From the first call on, a peer may stay
 * silent for 5 s at most. TOW_PENDING if `timeout_ms` runs out first. */
TOW_API tow_status tow_agent_wind_down(tow_agent *agent, int timeout_ms);

/* Sends queued notifications, cancels active requests, deregisters everything and stops the
 * workers. It gives up on a peer that takes no notification for the timeout, and logs what was lost
 * or cancelled; tow_notify_flush() is the call that returns such a loss. The status here says
 * whether the memory is free: a peer that is frozen inside a one-sided copy is awaited for the
 * agent's timeout, and TOW_ERR_TIMEOUT means that it may still touch what was registered. Closing
 * again repeats the result; other calls on the agent and its handles give TOW_ERR_CLOSED. */
TOW_API tow_status tow_agent_close(tow_agent *agent);

/* Closes the agent and gives up the handle. Its lists and requests may be released later. */
TOW_API tow_status tow_agent_destroy(tow_agent *agent);

/* Valid as long as the handle. */
TOW_API const char *tow_agent_name(const tow_agent *agent);

/* A random number that tells the agent from every other, whatever their names. */
TOW_API uint64_t tow_agent_incarnation(const tow_agent *agent);

/* Its setting `timeout_ms`, in nanoseconds. */
TOW_API uint64_t tow_agent_timeout_ns(const tow_agent *agent);

/* Writes TOW_KEY_SIZE bytes that only holders of the agent's cluster key can compute, and that
 * differ for each `use` (at most TOW_NAME_MAX bytes). TOW_ERR_NOT_FOUND if it has no such key. */
TOW_API tow_status tow_agent_derive_key(const tow_agent *agent, const char *use, uint8_t *key);

/* A descriptor, owned by the agent, that turns readable when a request ends, a notification arrives
 * or a watched peer goes. It starts readable. Call tow_agent_clear_fd(), then check for those, then
 * poll again. */
TOW_API int tow_agent_fd(tow_agent *agent);
TOW_API void tow_agent_clear_fd(tow_agent *agent);

/* Turns that descriptor readable, for code above the agent that has news of its own. */
TOW_API void tow_agent_wake(tow_agent *agent);

typedef struct tow_route_info {
    const char *name;    /* static */
    const char *summary; /* static */
    bool usable;
    bool storage;     /* it reaches files or objects, not memory */
    char reason[256]; /* why it is off or was passed over; empty otherwise */
} tow_route_info;

/* Describes route number `index` of this agent. TOW_ERR_NOT_FOUND past the last one. */
TOW_API tow_status tow_agent_route(tow_agent *agent, size_t index, tow_route_info *info);

typedef struct tow_notification {
    const char *sender;
    const void *data;
    size_t size;
} tow_notification;

/* Copies a notification and queues it for `peer` (NULL is the agent itself). Those queued for one
 * peer arrive in order. A failure to deliver is logged and reported by tow_notify_flush(). Unless a
 * flush has reported it first, it also fails the next call for that peer, which then queues
 * nothing. If the peer was full, the next call for it and all within 100 ms fail with
 * TOW_ERR_LIMIT. */
TOW_API tow_status tow_notify(tow_agent *agent, const char *peer, const void *data, size_t size);

/* Waits until no notification is queued for any peer. Returns TOW_PENDING if the time runs out,
 * or the first delivery failure since the last call. */
TOW_API tow_status tow_notify_flush(tow_agent *agent, int timeout_ms);

/* Takes the oldest notification, which the caller frees. TOW_PENDING if none came in time. */
TOW_API tow_status tow_notification_take(tow_agent *agent, int timeout_ms,
                                         tow_notification **notification);
TOW_API void tow_notification_free(tow_notification *notification);

#endif
