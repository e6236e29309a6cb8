/* An agent: its parts, wired together. Only this folder sees the struct. Its files check the
 * arguments of the public calls that take an agent, and pass each call to its part. */
#pragma once

#include "agent/settings.h"
#include "peers/fence.h"
#include "peers/inbox.h"
#include "towline/agent.h"

/* The bytes that have been registered, or deregistered: in all, and by the last call. */
struct tow_volume {
    _Atomic uint64_t total, last;
};

static inline void tow_volume_add(struct tow_volume *volume, uint64_t bytes)
{
    volume->total += bytes;
    volume->last = bytes;
}

/* Deregistrations that wait on the loop for a peer to leave a region. */
struct tow_invalidations {
    pthread_mutex_t lock;
    struct tow_chain waiting;
};

struct tow_agent {
    struct tow_lifetime lifetime;
    struct tow_agent_settings settings;
    struct tow_services services;
    struct tow_registry registry;
    struct tow_cache cache;
    struct tow_routes routes;
    struct tow_peers peers;
    struct tow_fences fences;
    struct tow_inbox inbox;
    struct tow_requests requests;
    struct tow_invalidations invalidations;
    struct tow_volume registered, deregistered;

    pthread_mutex_t gpu_loop_lock;
    _Atomic(struct tow_loop *) gpu_loop; /* NULL until a request needs it */

    bool is_on_show; /* these two belong to showcase.c */
    struct tow_chain on_show;

    pthread_mutex_t close_lock;
    struct tow_fault close_result;
};

static inline bool tow_agent_inherited(const struct tow_agent *agent)
{
    return tow_lifetime_inherited(&agent->lifetime);
}

static inline tow_status tow_agent_enter(struct tow_agent *agent)
{
    return tow_lifetime_enter(&agent->lifetime);
}

/* Fails unless the agent can export and load metadata. */
static inline tow_status tow_agent_check_routes(const struct tow_agent *agent)
{
    if (agent->routes.open)
        return TOW_OK;
    return tow_fail(TOW_ERR_NO_ROUTE, "agent \"%s\" has opened no routes", agent->lifetime.name);
}

static inline tow_status tow_agent_enter_with_routes(struct tow_agent *agent)
{
    tow_status status = tow_agent_check_routes(agent);
    return status == TOW_OK ? tow_agent_enter(agent) : status;
}

/* Ends a call that has entered the agent, and returns `status`. */
static inline tow_status tow_agent_leave(struct tow_agent *agent, tow_status status)
{
    tow_lifetime_leave(&agent->lifetime);
    return status;
}

/* Sets up `services`, through which backends call the parts. */
void tow_services_init(struct tow_agent *agent);
