#include "agent/agent.h"

#include "agent/register.h"
#include "agent/showcase.h"
#include "base/log.h"
#include "peers/outbox.h"
#include "requests/request.h"

static void destroy(struct tow_ref *ref)
{
    struct tow_agent *agent = TOW_CONTAINER(ref, struct tow_agent, lifetime.ref);
    if (agent->services.loop)
        tow_loop_destroy(agent->services.loop);
    if (agent->gpu_loop)
        tow_loop_destroy(agent->gpu_loop);
    tow_inbox_destroy(&agent->inbox);
    tow_fences_destroy(&agent->fences);
    tow_peers_destroy(&agent->peers);
    tow_routes_destroy(&agent->routes);
    tow_close(&agent->lifetime.wakeup.fd);
    tow_close(&agent->requests.trace.fd);
    tow_agent_settings_free(&agent->settings);
    free((char *)agent->services.identity.name);
    free(agent);
}

static void forget_peer(void *users, struct tow_peer *peer)
{
    tow_users_drop_peer(users, peer);
}

/* Nothing here can fail, so an agent that does not start can be closed like any other. */
static void wire_parts(struct tow_agent *agent)
{
    tow_ref_init(&agent->lifetime.ref, destroy);
    agent->lifetime.fork_count = tow_fork_count();
    agent->lifetime.wakeup.fd = -1;
    tow_services_init(agent);
    tow_registry_init(&agent->registry);
    agent->routes.instances = &agent->registry.instances;
    agent->peers.lifetime = &agent->lifetime;
    agent->peers.services = &agent->services;
    agent->peers.registry = &agent->registry;
    agent->peers.routes = &agent->routes;
    agent->peers.disconnected = forget_peer;
    agent->peers.arg = &agent->requests.users;
    tow_peers_init(&agent->peers);
    agent->requests = (struct tow_requests){&agent->settings.requests, &agent->services,
                                            &agent->peers, &agent->cache, .trace.fd = -1};
    tow_users_init(&agent->requests.users);
    tow_inbox_init(&agent->inbox);
    tow_fences_init(&agent->fences);
    tow_chain_init(&agent->invalidations.waiting);
    pthread_mutex_init(&agent->invalidations.lock, NULL);
    pthread_mutex_init(&agent->close_lock, NULL);
}

static tow_status open_routes(struct tow_agent *agent, const char *wanted)
{
    char routes[TOW_ROUTES_TEXT];
    tow_status status = tow_routes_open(&agent->routes, wanted, &agent->services,
                                        agent->settings.of_backend, &agent->registry);
    if (status == TOW_OK && agent->routes.open)
        tow_log(TOW_LOG_INFO,
                "\"%.100s\" runs Towline %s with %u threads, %s cluster key and the routes %s",
                agent->lifetime.name, tow_version(), agent->settings.common.threads,
                agent->settings.common.key.set ? "a" : "no",
                tow_routes_text(&agent->routes, routes));
    return status;
}

static tow_status start(struct tow_agent *agent, const char *name, const tow_setting *settings)
{
    struct tow_identity *identity = &agent->services.identity;
    identity->name = agent->lifetime.name = strdup(name);
    tow_status status = identity->name ? tow_backends_check() : tow_fail_memory();
    if (status == TOW_OK)
        status = tow_agent_settings_read(&agent->settings, settings);
    if (status == TOW_OK)
        status = tow_random(&identity->incarnation, sizeof(identity->incarnation));
    if (status == TOW_OK)
        status = tow_random(identity->secret, sizeof(identity->secret));
    if (status == TOW_OK)
        status = tow_random(agent->services.scope_secret, sizeof(agent->services.scope_secret));
    if (status == TOW_OK)
        status = tow_trace_open(&agent->requests.trace, agent->settings.trace);
    if (status == TOW_OK)
        status = tow_wakeup_init(&agent->lifetime.wakeup);
    if (status == TOW_OK)
        status = tow_loop_create(agent->settings.common.threads, &agent->services.loop);
    if (status == TOW_OK && agent->settings.polls_busily)
        tow_loop_keep_busy(agent->services.loop);
    tow_cache_init(&agent->cache, &agent->registry, &agent->settings.cache, agent->services.loop,
                   &agent->lifetime.ref);
    agent->peers.tallies.limit = agent->settings.metrics_peers + 1; /* one is its own */
    agent->inbox.limit = agent->settings.inbox_bytes;
    if (status == TOW_OK)
        status = open_routes(agent, agent->settings.routes);
    if (status == TOW_OK)
        status = tow_peer_create(&agent->peers, identity, NULL, &agent->peers.self);
    if (status == TOW_OK && agent->settings.top)
        tow_showcase_add(agent);
    return status;
}

tow_status tow_agent_create(const char *name, const tow_setting *settings, tow_agent **out)
{
    if (!name || !out)
        return tow_fail_null();
    if (!*name)
        return tow_fail(TOW_ERR_INVALID, "an agent needs a name");
    if (strlen(name) > TOW_NAME_MAX)
        return tow_fail(TOW_ERR_LIMIT, "an agent's name has at most %d bytes", TOW_NAME_MAX);
    struct tow_agent *agent = calloc(1, sizeof(*agent));
    if (!agent)
        return tow_fail_memory();
    wire_parts(agent);
    struct tow_fault fault = tow_fault_of(start(agent, name, settings));
    if (fault.status == TOW_OK)
        *out = agent;
    else
        tow_agent_destroy(agent);
    return tow_fault_raise(&fault);
}

/* Enters the agent, and takes the lock under which routes open. */
static tow_status enter_before_routes(tow_agent *agent)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    pthread_mutex_lock(&agent->peers.load_lock);
    if (!agent->routes.open)
        return TOW_OK;
    pthread_mutex_unlock(&agent->peers.load_lock);
    return tow_agent_leave(agent, tow_fail(TOW_ERR_INVALID, "the agent's routes are open already"));
}

tow_status tow_agent_open_routes(tow_agent *agent, const char *routes)
{
    tow_status status = agent ? enter_before_routes(agent) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    status = open_routes(agent, routes ? routes : getenv("TOW_ROUTES"));
    pthread_mutex_unlock(&agent->peers.load_lock);
    return tow_agent_leave(agent, status);
}

static tow_status configure(tow_agent *agent, const char *backend, bool with_nics,
                            const tow_setting *settings)
{
    tow_status status = enter_before_routes(agent);
    if (status != TOW_OK)
        return status;
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (tow_backends[id] && strcmp(tow_backends[id]->name, backend) == 0)
            status =
                tow_agent_settings_change(&agent->settings, tow_backends[id], with_nics, settings);
    }
    pthread_mutex_unlock(&agent->peers.load_lock);
    return tow_agent_leave(agent, status);
}

/* The settings of the NICs count as those of ucx. */
tow_status tow_agent_configure_ucx(tow_agent *agent, const tow_setting *settings)
{
    return agent ? configure(agent, "ucx", true, settings) : tow_fail_null();
}

tow_status tow_agent_configure_fabric(tow_agent *agent, const tow_setting *settings)
{
    return agent ? configure(agent, "fabric", false, settings) : tow_fail_null();
}

tow_status tow_agent_route(tow_agent *agent, size_t index, tow_route_info *info)
{
    return agent && info ? tow_routes_describe(&agent->routes, index, info) : tow_fail_null();
}

tow_status tow_agent_wind_down(tow_agent *agent, int timeout_ms)
{
    if (!agent)
        return tow_fail_null();
    if (tow_agent_inherited(agent))
        return TOW_OK;
    tow_peers_wind_down(&agent->peers);
    return tow_unattended_wait(&agent->peers.shared.unattended, tow_deadline(timeout_ms))
               ? TOW_OK
               : TOW_PENDING;
}

static tow_status shut_down(struct tow_agent *agent)
{
    tow_showcase_remove(agent);
    tow_wakeup_raise(&agent->lifetime.wakeup);
    for (unsigned rounds = 0; agent->lifetime.callers;)
        tow_backoff(&rounds);
    tow_peers_retire_all(&agent->peers);
    unsigned cut_short = agent->requests.cut_short;
    if (cut_short)
        tow_log(TOW_LOG_WARN, "closing agent \"%.100s\" has cancelled %u unfinished request%s",
                agent->services.identity.name, cut_short, cut_short == 1 ? "" : "s");
    tow_outboxes_wait(&agent->peers.shared, TOW_NEVER); /* their own deadlines bound this */

    struct tow_fault fault =
        tow_fault_of(tow_remove(&(struct tow_removal){agent}, agent->settings.common.timeout_ns));
    tow_cache_close(&agent->cache);
    if (agent->services.loop)
        tow_loop_stop(agent->services.loop);
    if (agent->gpu_loop)
        tow_loop_stop(agent->gpu_loop);
    tow_invalidations_end(&agent->invalidations, fault.status);
    tow_peers_drop_all(&agent->peers);
    tow_registry_destroy(&agent->registry);
    tow_routes_close(&agent->routes);
    return tow_fault_raise(&fault);
}

tow_status tow_agent_close(tow_agent *agent)
{
    if (!agent)
        return tow_fail_null();
    if (tow_agent_inherited(agent))
        return TOW_OK;
    pthread_mutex_lock(&agent->close_lock);
    if (!atomic_exchange(&agent->lifetime.closed, true))
        tow_fault_keep(&agent->close_result, shut_down(agent));
    tow_status status = tow_fault_raise(&agent->close_result);
    pthread_mutex_unlock(&agent->close_lock);
    return status;
}

tow_status tow_agent_destroy(tow_agent *agent)
{
    if (!agent || tow_agent_inherited(agent))
        return TOW_OK;
    tow_status status = tow_agent_close(agent);
    tow_ref_put(&agent->lifetime.ref);
    return status;
}

const char *tow_agent_name(const tow_agent *agent)
{
    return agent ? agent->services.identity.name : NULL;
}

uint64_t tow_agent_incarnation(const tow_agent *agent)
{
    return agent ? agent->services.identity.incarnation : 0;
}

uint64_t tow_agent_timeout_ns(const tow_agent *agent)
{
    return agent ? agent->settings.common.timeout_ns : 0;
}

tow_status tow_agent_derive_key(const tow_agent *agent, const char *use, uint8_t *key)
{
    if (!agent || !use || !key)
        return tow_fail_null();
    if (strlen(use) > TOW_NAME_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a key's use has at most %d bytes", TOW_NAME_MAX);
    if (!agent->settings.common.key.set)
        return tow_fail(TOW_ERR_NOT_FOUND, "the agent has no cluster key (TOW_KEY_FILE)");
    return tow_key_derive(agent->settings.common.key.bytes, "towline front end", use, strlen(use),
                          key);
}

int tow_agent_fd(tow_agent *agent)
{
    return agent ? agent->lifetime.wakeup.fd : -1;
}

void tow_agent_wake(tow_agent *agent)
{
    if (agent && !tow_agent_inherited(agent))
        tow_wakeup_raise(&agent->lifetime.wakeup);
}

void tow_agent_clear_fd(tow_agent *agent)
{
    if (agent && !tow_agent_inherited(agent))
        tow_wakeup_clear_fd(&agent->lifetime.wakeup);
}
