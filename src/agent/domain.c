/* Listing and opening domains, and the questions that they answer. */
#include "agent/domain.h"

#include "base/parse.h"
#include "metadata/metadata.h"
#include "net/net.h"
#include "towline/peer.h"

static void describe(tow_agent *agent, const struct tow_backend *backend, tow_domain_info *info)
{
    const struct tow_domain_ops *ops = &backend->domain;
    void *instance = agent->registry.instances.at[backend->id];
    *info = (tow_domain_info){.name = backend->name, .summary = ops->summary, .usable = instance};
    for (size_t i = 0; tow_routes[i]; i++) {
        tow_route_info route;
        if (tow_routes[i]->backend != backend)
            continue;
        info->types |= tow_routes[i]->local_types;
        if (!instance && tow_agent_route(agent, i, &route) == TOW_OK)
            tow_text_copy(info->reason, sizeof(info->reason), route.reason);
    }
    if (!instance)
        return;
    info->operations = TOW_DOMAIN_REGISTER | TOW_DOMAIN_ADVISE | TOW_DOMAIN_DETECT |
                       TOW_DOMAIN_ALLOC | (ops->pin ? TOW_DOMAIN_PIN : 0) |
                       (backend->local ? 0 : TOW_DOMAIN_KEY) |
                       (ops->sockets ? TOW_DOMAIN_SOCKADDR : 0);
    if (!backend->local && !ops->may_leak)
        info->operations |= TOW_DOMAIN_INVALIDATE;
}

static bool is_listed(size_t id)
{
    return tow_backends[id] && tow_backends[id]->domain.summary;
}

static tow_status query(tow_agent *agent, size_t id, tow_domain_info *info)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    describe(agent, tow_backends[id], info);
    return tow_agent_leave(agent, TOW_OK);
}

tow_status tow_agent_domain(tow_agent *agent, size_t index, tow_domain_info *info)
{
    if (!agent || !info)
        return tow_fail_null();
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (is_listed(id) && index-- == 0)
            return query(agent, id, info);
    }
    return tow_fail(TOW_ERR_NOT_FOUND, "there are no more domains");
}

tow_status tow_domain_open(tow_agent *agent, const char *name, tow_domain **out)
{
    if (!agent || !name || !out)
        return tow_fail_null();
    uint8_t id = 0;
    while (id < tow_backends_end && !(is_listed(id) && tow_word_in(name, tow_backends[id]->name)))
        id++;
    if (id == tow_backends_end)
        return tow_fail(TOW_ERR_NOT_FOUND, "there is no domain \"%s\"; `tow info` lists them",
                        name);
    tow_domain_info info;
    tow_status status = query(agent, id, &info);
    if (status != TOW_OK)
        return status;
    if (!info.usable)
        return tow_fail(TOW_ERR_NO_ROUTE, "domain %s is off: %s", info.name, info.reason);
    tow_domain *domain = *out = malloc(sizeof(*domain));
    if (!domain)
        return tow_fail_memory();
    *domain = (tow_domain){agent, info, id, PTHREAD_MUTEX_INITIALIZER};
    tow_chain_init(&domain->registrations);
    tow_ref_get(&agent->lifetime.ref);
    return TOW_OK;
}

tow_status tow_domain_close(tow_domain *domain)
{
    if (!domain || tow_agent_inherited(domain->agent))
        return TOW_OK;
    tow_chain_each (node, &domain->registrations) {
        tow_status status = tow_registration_end(TOW_CONTAINER(node, tow_registration, node));
        if (status != TOW_OK)
            return status;
    }
    tow_ref_put(&domain->agent->lifetime.ref);
    free(domain);
    return TOW_OK;
}

tow_status tow_domain_query(tow_domain *domain, tow_domain_info *info)
{
    return domain && info ? query(domain->agent, domain->id, info) : tow_fail_null();
}

tow_status tow_domain_locate(tow_domain *domain, const void *address, size_t length,
                             tow_location *location)
{
    if (!domain || !location)
        return tow_fail_null();
    tow_memory type;
    struct tow_facts facts;
    tow_status status = tow_detect_any(address, length, &type, &facts);
    if (status != TOW_OK)
        return status;
    *location = (tow_location){type,           facts.device, facts.base,   facts.size,   facts.id,
                               facts.writable, facts.shared, facts.pinned, facts.managed};
    tow_device_of(type)->identify((uintptr_t)address, location->name, sizeof(location->name));
    return TOW_OK;
}

tow_status tow_domain_detect(tow_domain *domain, const void *address, size_t length,
                             tow_memory *type)
{
    struct tow_facts facts;
    return domain && type ? tow_detect_any(address, length, type, &facts) : tow_fail_null();
}

tow_status tow_domain_pack_key(tow_registration *registration, tow_bytes *key)
{
    if (!registration || !key)
        return tow_fail_null();
    tow_status status = tow_domain_enter(registration->domain, TOW_DOMAIN_KEY, "pack a key");
    if (status != TOW_OK)
        return status;
    tow_agent *agent = registration->domain->agent;
    struct tow_writer out = {0};
    pthread_rwlock_rdlock(&agent->registry.table.lock);
    if (!registration->region->domains || registration->region->dead)
        status = tow_fail(TOW_ERR_INVALID, "a %s registration has no key",
                          registration->region->dead ? "withdrawn" : "cached");
    else
        status = tow_metadata_write(&agent->services.identity, &agent->registry,
                                    &(struct tow_regions){&registration->region, 1, 1},
                                    TOW_SOME_REGIONS, &out);
    pthread_rwlock_unlock(&agent->registry.table.lock);
    tow_lifetime_leave(&agent->lifetime);
    return tow_writer_finish(&out, status, key);
}

static tow_status read_key(const tow_domain *domain, const void *key, size_t size,
                           tow_remote *remote)
{
    struct tow_metadata metadata;
    tow_status status = tow_metadata_read(key, size, &metadata);
    if (status == TOW_OK && metadata.regions.count != 1)
        status = tow_fail(TOW_ERR_BAD_DATA, "a key has one region, and this metadata has %zu",
                          metadata.regions.count);
    if (status == TOW_OK && !(metadata.regions.at[0]->domains >> domain->id & 1))
        status = tow_fail(TOW_ERR_NO_ROUTE, "the key is not for domain %s", domain->info.name);
    if (status == TOW_OK) {
        remote->type = metadata.regions.at[0]->type;
        remote->block = tow_region_block(metadata.regions.at[0]);
    }
    tow_regions_release(&metadata.regions);
    return status;
}

tow_status tow_domain_unpack_key(tow_domain *domain, const void *key, size_t size,
                                 tow_remote *remote)
{
    if (!domain || !key || !remote)
        return tow_fail_null();
    tow_status status = tow_domain_enter(domain, TOW_DOMAIN_KEY, "unpack a key");
    if (status != TOW_OK)
        return status;
    status = read_key(domain, key, size, remote);
    tow_lifetime_leave(&domain->agent->lifetime);
    return status == TOW_OK ? tow_peer_load(domain->agent, key, size, remote->peer) : status;
}

tow_status tow_domain_reaches(tow_domain *domain, const struct sockaddr *address, size_t size,
                              tow_reach reach)
{
    if (!domain || !address)
        return tow_fail_null();
    tow_status status = tow_domain_enter(domain, TOW_DOMAIN_SOCKADDR, "judge a socket address");
    if (status != TOW_OK)
        return status;
    tow_lifetime_leave(&domain->agent->lifetime);
    if (reach != TOW_REACH_LOCAL && reach != TOW_REACH_REMOTE)
        return tow_fail(TOW_ERR_INVALID, "%d is no tow_reach", (int)reach);
    if (size < sizeof(struct sockaddr_in) ||
        (address->sa_family != AF_INET &&
         (address->sa_family != AF_INET6 || size < sizeof(struct sockaddr_in6))))
        return tow_fail(TOW_ERR_INVALID, "this is neither an IPv4 nor an IPv6 address");
    struct tow_addresses one = {0};
    tow_addresses_add(&one, address, 0);
    return tow_address_probe(&one.at[0], reach == TOW_REACH_LOCAL);
}

static tow_status count(tow_agent *agent, bool flush, struct tow_cache_counts *counts)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    *counts = tow_cache_count(&agent->cache, flush);
    return tow_agent_leave(agent, TOW_OK);
}

tow_status tow_cache_query(tow_agent *agent, tow_cache_stats *stats)
{
    if (!agent || !stats)
        return tow_fail_null();
    if (stats->size < sizeof(*stats))
        return tow_fail(TOW_ERR_INVALID, "set stats.size to sizeof(tow_cache_stats) first");
    struct tow_cache_counts found;
    tow_status status = count(agent, false, &found);
    if (status == TOW_OK)
        *stats = (tow_cache_stats){stats->size,     found.hits,          found.misses,
                                   found.evictions, found.invalidations, found.regions,
                                   found.bytes,     found.unreleased,    found.watching};
    return status;
}

tow_status tow_cache_flush(tow_agent *agent)
{
    struct tow_cache_counts unused;
    return agent ? count(agent, true, &unused) : tow_fail_null();
}
