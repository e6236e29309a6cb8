#include "core/agent.h"

#include "base/log.h"
#include "core/domain.h"
#include "core/notify.h"
#include "core/presence.h"
#include "core/register.h"
#include "core/request.h"
#include "core/routing.h"

#include <stdlib.h>
#include <string.h>

static struct tow_agent *agent_of(const struct tow_host *host)
{
    return TOW_CONTAINER(host, struct tow_agent, host);
}

static bool host_permits(const struct tow_host *host, const struct tow_route *route)
{
    for (size_t i = 0; tow_routes[i]; i++) {
        if (tow_routes[i] == route)
            return agent_of(host)->permitted >> i & 1;
    }
    return false;
}

static uint64_t host_pin(struct tow_host *host)
{
    struct tow_table *table = &agent_of(host)->registry.table;
    pthread_rwlock_rdlock(&table->lock);
    return table->deaths + agent_of(host)->fences.last_number;
}

static void host_unpin(struct tow_host *host)
{
    pthread_rwlock_unlock(&agent_of(host)->registry.table.lock);
}

static tow_status host_check(struct tow_host *host, struct tow_access *access)
{
    return tow_table_check(&agent_of(host)->registry.table, access);
}

static struct tow_fence host_fence_of(struct tow_host *host, const char *name)
{
    return tow_fences_find(&agent_of(host)->fences, name);
}

static tow_status host_deliver(struct tow_host *host, const char *sender, const void *batch,
                               size_t size, void (*acknowledge)(void *), void *arg)
{
    struct tow_agent *agent = agent_of(host);
    tow_status status = tow_inbox_put(&agent->inbox, sender, batch, size, acknowledge, arg);
    if (status == TOW_OK && size)
        tow_wakeup_raise(&agent->wakeup);
    return status;
}

static void host_dismiss(struct tow_host *host, unsigned backends, uint64_t initiator)
{
    struct tow_agent *agent = agent_of(host);
    for (size_t id = 0; agent->routes_open && id < TOW_BACKENDS_MAX; id++) {
        void *instance = agent->registry.backends[id];
        if ((backends >> id & 1) && instance && tow_backends[id]->dismiss)
            tow_backends[id]->dismiss(instance, initiator);
    }
}

static void destroy(struct tow_ref *ref)
{
    struct tow_agent *agent = TOW_CONTAINER(ref, struct tow_agent, ref);
    if (agent->host.loop)
        tow_loop_destroy(agent->host.loop);
    tow_inbox_destroy(&agent->inbox);
    tow_fences_destroy(&agent->fences);
    tow_departures_destroy(agent);
    tow_wakeup_destroy(&agent->wakeup);
    tow_close(&agent->trace.fd);
    tow_settings_free(&agent->settings);
    for (size_t i = 0; i < TOW_ROUTES_MAX; i++)
        free(agent->route_off[i]);
    free((char *)agent->host.identity.name);
    free(agent);
}

static tow_status start(struct tow_agent *agent, const char *name, const tow_setting *settings)
{
    struct tow_identity *identity = &agent->host.identity;
    identity->name = strdup(name);
    tow_status status = identity->name ? TOW_OK : tow_fail_memory();
    if (status == TOW_OK)
        status = tow_settings_read(&agent->settings, settings);
    if (status == TOW_OK)
        status = tow_random(&identity->incarnation, sizeof(identity->incarnation));
    if (status == TOW_OK)
        status = tow_random(identity->secret, sizeof(identity->secret));
    if (status == TOW_OK)
        status = tow_trace_open(&agent->trace, agent->settings.trace);
    if (status == TOW_OK)
        status = tow_wakeup_init(&agent->wakeup);
    if (status == TOW_OK)
        status = tow_loop_create(agent->settings.threads, &agent->host.loop);
    tow_cache_init(&agent->cache, &agent->registry, &agent->host, &agent->ref);
    tow_stream_wait_init(&agent->stream_wait, agent->host.loop, &agent->ref, tow_request_pass);
    agent->inbox.limit = agent->settings.inbox_bytes;
    if (status == TOW_OK)
        status = tow_routes_open(agent, agent->settings.routes);
    if (status == TOW_OK)
        status = tow_peer_create(agent, identity, NULL, &agent->self);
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
    tow_ref_init(&agent->ref, destroy);
    agent->host = (struct tow_host){.settings = &agent->settings,
                                    .permits = host_permits,
                                    .pin = host_pin,
                                    .unpin = host_unpin,
                                    .check = host_check,
                                    .fence_of = host_fence_of,
                                    .deliver = host_deliver,
                                    .dismiss = host_dismiss};
    agent->wakeup.fd = agent->trace.fd = -1;
    agent->fork_count = tow_fork_count();
    tow_registry_init(&agent->registry);
    tow_users_init(&agent->users);
    tow_inbox_init(&agent->inbox);
    tow_fences_init(&agent->fences);
    tow_chain_init(&agent->peers);
    tow_chain_init(&agent->departures);
    pthread_mutex_init(&agent->departures_lock, NULL);
    tow_chain_init(&agent->invalidations);
    pthread_mutex_init(&agent->invalidations_lock, NULL);
    pthread_mutex_init(&agent->close_lock, NULL);
    pthread_mutex_init(&agent->load_lock, NULL);
    pthread_mutex_init(&agent->peers_lock, NULL);
    pthread_mutex_init(&agent->undelivered_lock, NULL);

    struct tow_fault fault = {0};
    tow_fault_keep(&fault, start(agent, name, settings));
    if (fault.status == TOW_OK)
        *out = agent;
    else
        tow_agent_destroy(agent);
    return tow_fault_raise(&fault);
}

tow_status tow_agent_fail_closed(const struct tow_agent *agent)
{
    return tow_fail(TOW_ERR_CLOSED, "agent \"%s\" %s", agent->host.identity.name,
                    tow_agent_inherited(agent) ? "belongs to the parent process" : "is closed");
}

tow_status tow_agent_enter(struct tow_agent *agent)
{
    agent->callers++;
    if (!agent->closed && !tow_agent_inherited(agent))
        return TOW_OK;
    agent->callers--;
    return tow_agent_fail_closed(agent);
}

void tow_agent_leave(struct tow_agent *agent)
{
    agent->callers--;
}

static tow_status shut_down(struct tow_agent *agent)
{
    tow_wakeup_raise(&agent->wakeup);
    for (unsigned rounds = 0; agent->callers;)
        tow_backoff(&rounds);
    tow_peers_retire_all(agent);
    if (agent->cut_short)
        tow_log(TOW_LOG_WARN, "closing agent \"%.100s\" has cancelled %u unfinished request%s",
                agent->host.identity.name, agent->cut_short, agent->cut_short == 1 ? "" : "s");
    tow_outboxes_wait(agent, TOW_NEVER); /* their own deadlines bound this */

    struct tow_fault fault = {0};
    tow_fault_keep(&fault, tow_remove(&(struct tow_removal){agent}, agent->settings.timeout_ns));
    tow_cache_close(&agent->cache);
    if (agent->host.loop)
        tow_loop_stop(agent->host.loop);
    tow_invalidations_end(agent, fault.status);
    tow_peers_drop_all(agent);
    tow_registry_destroy(&agent->registry);
    tow_routes_close(agent);
    return tow_fault_raise(&fault);
}

tow_status tow_agent_close(tow_agent *agent)
{
    if (!agent)
        return tow_fail_null();
    if (tow_agent_inherited(agent))
        return TOW_OK;
    pthread_mutex_lock(&agent->close_lock);
    if (!atomic_exchange(&agent->closed, true))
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
    tow_ref_put(&agent->ref);
    return status;
}

const char *tow_agent_name(const tow_agent *agent)
{
    return agent ? agent->host.identity.name : NULL;
}

uint64_t tow_agent_incarnation(const tow_agent *agent)
{
    return agent ? agent->host.identity.incarnation : 0;
}

tow_status tow_agent_derive_key(const tow_agent *agent, const char *use, uint8_t *key)
{
    if (!agent || !use || !key)
        return tow_fail_null();
    if (strlen(use) > TOW_NAME_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a key's use has at most %d bytes", TOW_NAME_MAX);
    if (!agent->settings.key.set)
        return tow_fail(TOW_ERR_NOT_FOUND, "the agent has no cluster key (TOW_KEY_FILE)");
    return tow_key_derive(agent->settings.key.bytes, "towline front end", use, strlen(use), key);
}

int tow_agent_fd(tow_agent *agent)
{
    return agent ? agent->wakeup.fd : -1;
}

void tow_agent_clear_fd(tow_agent *agent)
{
    if (agent && !tow_agent_inherited(agent))
        tow_wakeup_clear_fd(&agent->wakeup);
}
