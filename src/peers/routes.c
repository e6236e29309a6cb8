#include "peers/routes.h"

#include "base/log.h"
#include "base/parse.h"
#include "net/rdma.h"

static tow_status parse_routes(const char *text, uint32_t *permitted, uint32_t *named)
{
    char item[64];
    tow_status status;
    while ((status = tow_parse_item(&text, item, sizeof(item))) == TOW_OK) {
        bool all = tow_word_in(item, "auto all");
        uint32_t bits = 0;
        for (size_t i = 0; tow_routes[i]; i++)
            bits |= (uint32_t)(all || tow_word_in(item, tow_routes[i]->name)) << i;
        if (!bits)
            return tow_fail(TOW_ERR_INVALID, "there is no route \"%s\"; `tow info` lists them",
                            item);
        *permitted |= bits;
        *named |= all ? 0 : bits;
    }
    return status < 0 ? status : TOW_OK;
}

static tow_status open_route(const struct tow_route *route, bool named,
                             struct tow_services *services, const void *settings,
                             struct tow_registry *registry)
{
    const struct tow_backend *backend = route->backend;
    if (route->uses_rdma && services->rdma_route && !named)
        return tow_fail(TOW_ERR_NOT_FOUND, "route %s has been asked for in its place",
                        services->rdma_route->name);
    tow_status status =
        route->worthwhile && !named ? route->worthwhile(services->settings) : TOW_OK;
    if (status == TOW_OK && route->available)
        status = route->available();
    if (status != TOW_OK || registry->instances.at[backend->id])
        return status;
    void *instance = NULL;
    services->named &= ~(1u << backend->id);
    services->named |= (unsigned)named << backend->id;
    status = backend->open(services, settings, &instance);
    tow_status joined = instance ? tow_registry_join(registry, backend->id, instance) : TOW_OK;
    return status == TOW_OK ? joined : status;
}

tow_status tow_routes_open(struct tow_routes *routes, const char *wanted,
                           struct tow_services *services, void *const *settings,
                           struct tow_registry *registry)
{
    uint32_t permitted = 0, named = 0;
    wanted = wanted && *wanted ? wanted : "auto";
    bool none = tow_word_in(wanted, "none");
    if (!none && parse_routes(wanted, &permitted, &named) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "TOW_ROUTES: %s", tow_last_error());
    for (size_t i = 0; tow_routes[i]; i++)
        permitted |= (uint32_t)tow_routes[i]->backend->local << i;
    routes->permitted = permitted;
    for (size_t i = 0; tow_routes[i]; i++) {
        const struct tow_route *route = tow_routes[i];
        tow_status status = permitted >> i & 1 ? open_route(route, named >> i & 1, services,
                                                            settings[route->backend->id], registry)
                                               : TOW_OK;
        if (status == TOW_OK)
            continue;
        routes->permitted &= ~(1u << i);
        bool is_news = !routes->off[i]; /* storage opens again with the routes that open late */
        if (is_news)
            routes->off[i] = strdup(tow_last_error());
        if (status == TOW_ERR_INVALID || status == TOW_ERR_NO_MEMORY || (named >> i & 1))
            return tow_fail(status, "route %s: %s", route->name, tow_last_error());
        if (is_news)
            tow_log(TOW_LOG_INFO, "route %s is off: %s", route->name, tow_last_error());
        if (route->uses_rdma && status != TOW_ERR_NOT_FOUND) /* which says there is no port */
            tow_rdma_warn_unused();
    }
    routes->open = !none;
    return TOW_OK;
}

const char *tow_routes_why_off(const struct tow_routes *routes, size_t route)
{
    if (routes->permitted >> route & 1)
        return NULL;
    const char *failure = routes->off[route];
    return failure ? failure : "not permitted by TOW_ROUTES";
}

const char *tow_routes_text(const struct tow_routes *routes, char text[TOW_ROUTES_TEXT])
{
    *text = '\0';
    for (size_t i = 0, used = 0; tow_routes[i]; i++) {
        if (routes->permitted >> i & 1)
            used += (size_t)snprintf(text + used, TOW_ROUTES_TEXT - used, "%s%.14s",
                                     used ? "," : "", tow_routes[i]->name);
    }
    return text;
}

void tow_routes_close(struct tow_routes *routes)
{
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (routes->instances->at[id])
            tow_backends[id]->close(routes->instances->at[id]);
    }
}

void tow_routes_destroy(struct tow_routes *routes)
{
    for (size_t i = 0; i < TOW_ROUTES_MAX; i++)
        free(routes->off[i]);
}

tow_status tow_routes_describe(const struct tow_routes *routes, size_t index, tow_route_info *info)
{
    if (index >= TOW_ROUTES_MAX || !tow_routes[index])
        return tow_fail(TOW_ERR_NOT_FOUND, "there is no route number %zu", index);
    const struct tow_route *route = tow_routes[index];
    const char *reason = tow_routes_why_off(routes, index);
    if (!reason && route->backend->local && route->available && route->available() != TOW_OK)
        reason = tow_last_error();
    *info = (tow_route_info){
        .name = route->name,
        .summary = route->summary,
        .usable = !reason,
        .storage = !(route->remote_types & (1u << TOW_MEM_HOST | 1u << TOW_MEM_CUDA))};
    tow_text_copy(info->reason, sizeof(info->reason), reason ? reason : "");
    return TOW_OK;
}
