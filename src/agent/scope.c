/* The handles of towline/scope.h. */
#include "agent/register.h"

#include "metadata/scope_blob.h"
#include "requests/prepared.h"

struct tow_scope {
    struct tow_scope_view view; /* prepared lists share its reference */
    struct tow_agent *agent;
    bool is_loaded;
    bool is_visit; /* it counts among its peer's visitors */

    /* Unless it is loaded. */
    struct tow_scope_entry entry;
    pthread_mutex_t closing;
    bool is_closed;
};

static void destroy(struct tow_ref *ref)
{
    tow_scope *scope = TOW_CONTAINER(ref, tow_scope, view.ref);
    tow_regions_release(&scope->view.regions);
    free(scope->view.bounds);
    if (scope->view.peer)
        tow_ref_put(&scope->view.peer->ref);
    pthread_mutex_destroy(&scope->closing);
    free(scope);
}

/* Enters the agent, unless this fails. */
static tow_status begin(tow_agent *agent, tow_scope **out)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    tow_scope *scope = *out = calloc(1, sizeof(*scope));
    if (!scope)
        return tow_agent_leave(agent, tow_fail_memory());
    tow_ref_init(&scope->view.ref, destroy);
    pthread_mutex_init(&scope->closing, NULL);
    scope->agent = agent;
    return TOW_OK;
}

static tow_status finish(tow_scope *scope, tow_status status, tow_scope **out)
{
    struct tow_agent *agent = scope->agent;
    if (status != TOW_OK && scope->is_visit)
        tow_peers_end_visit(&scope->agent->peers, scope->view.peer);
    if (status == TOW_OK)
        *out = scope;
    else
        tow_ref_put(&scope->view.ref);
    return tow_agent_leave(agent, status);
}

static uint64_t bytes_of(const struct tow_regions *regions)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < regions->count; i++)
        bytes += tow_region_block(regions->at[i]).length;
    return bytes;
}

/* Inside the agent. */
static tow_status withdraw(tow_scope *scope)
{
    struct tow_agent *agent = scope->agent;
    pthread_rwlock_wrlock(&agent->registry.table.lock);
    tow_scopes_close(&agent->registry.scopes, &scope->entry);
    pthread_rwlock_unlock(&agent->registry.table.lock);
    tow_status status = scope->view.regions.count
                            ? tow_remove(&(struct tow_removal){agent, scope->view.regions},
                                         agent->settings.common.timeout_ns)
                            : TOW_OK;
    if (status == TOW_OK)
        tow_volume_add(&agent->deregistered, bytes_of(&scope->view.regions));
    return status;
}

static tow_status open_scope(tow_scope *scope, const tow_area *areas, size_t count, bool adopts,
                             size_t *culprit)
{
    struct tow_agent *agent = scope->agent;
    struct tow_registry *registry = &agent->registry;
    struct tow_scope_key whole_key;
    tow_status status = tow_whole_key_make(agent->services.identity.secret, &whole_key);
    if (status == TOW_OK)
        status = tow_scope_entry_init(&registry->scopes, &scope->entry);
    if (status == TOW_OK)
        status = tow_peer_find(&agent->peers, NULL, &scope->view.peer);
    if (status == TOW_OK)
        status = tow_registry_add_scope(registry, scope->entry.keys->number, areas, count, adopts,
                                        culprit, &scope->view.regions);
    if (status != TOW_OK)
        return status;
    scope->view.key = scope->entry.keys[1];
    scope->view.writable = true;
    pthread_rwlock_wrlock(&registry->table.lock);
    tow_scopes_open(&registry->scopes, &scope->entry, &whole_key);
    pthread_rwlock_unlock(&registry->table.lock);
    tow_volume_add(&agent->registered, bytes_of(&scope->view.regions));
    if (tow_scope_view_survey(&scope->view) == TOW_OK)
        return TOW_OK;
    withdraw(scope); /* nobody has its blob, so nobody can hold that up */
    return tow_fail_memory();
}

tow_status tow_scope_create(tow_agent *agent, const tow_area *areas, size_t count,
                            const tow_scope_options *options, size_t *culprit, tow_scope **out)
{
    static const tow_scope_options defaults = {sizeof(defaults)};
    if (!agent || (count && !areas) || !out)
        return tow_fail_null();
    options = options ? options : &defaults;
    if (options->size < sizeof(*options))
        return tow_fail(TOW_ERR_INVALID, "set options.size to sizeof(tow_scope_options) first");
    tow_scope *scope;
    tow_status status = begin(agent, &scope);
    if (status != TOW_OK)
        return status;
    scope->entry.answerer = options->answerer;
    scope->entry.arg = options->arg;
    return finish(scope,
                  open_scope(scope, areas, count, options->adopt || agent->settings.adopt,
                             culprit ? culprit : &(size_t){0}),
                  out);
}

tow_status tow_scope_export(tow_scope *scope, unsigned flags, tow_bytes *blob)
{
    if (!scope || !blob)
        return tow_fail_null();
    if (flags & ~(unsigned)TOW_SCOPE_WRITABLE)
        return tow_fail(TOW_ERR_INVALID, "unknown scope flags %#x", flags);
    if (scope->is_loaded)
        return tow_fail(TOW_ERR_INVALID, "only its own agent exports a scope");
    struct tow_agent *agent = scope->agent;
    tow_status status = tow_agent_enter_with_routes(agent);
    if (status != TOW_OK)
        return status;
    struct tow_identity identity = agent->services.identity;
    identity.is_scoped = true;
    memcpy(identity.secret, agent->services.scope_secret, sizeof(identity.secret));
    struct tow_registry *registry = &agent->registry;
    struct tow_writer out = {0};
    pthread_rwlock_rdlock(&registry->table.lock);
    status = tow_scopes_find(&registry->scopes, scope->view.key.number)
                 ? tow_scope_blob_write(&identity, registry, &scope->view.regions,
                                        &scope->entry.keys[flags != 0], flags, &out)
                 : tow_fail(TOW_ERR_NOT_REGISTERED, "the scope is closed");
    pthread_rwlock_unlock(&registry->table.lock);
    return tow_agent_leave(agent, tow_writer_finish(&out, status, blob));
}

/* The agent's requests to itself use its own regions, and not a description of them. */
static tow_status take_own_regions(tow_scope *scope)
{
    struct tow_registry *registry = &scope->agent->registry;
    tow_regions_release(&scope->view.regions);
    pthread_rwlock_rdlock(&registry->table.lock);
    const struct tow_scope_entry *entry =
        tow_scopes_find(&registry->scopes, scope->view.key.number);
    const struct tow_regions *own =
        entry ? &TOW_CONTAINER(entry, tow_scope, entry)->view.regions : NULL;
    tow_status status = own ? TOW_OK : tow_fail(TOW_ERR_NOT_REGISTERED, "the scope is closed");
    for (size_t i = 0; status == TOW_OK && i < own->count; i++) {
        if (tow_regions_push(&scope->view.regions, own->at[i]))
            tow_ref_get(&own->at[i]->ref);
        else
            status = tow_fail_memory();
    }
    pthread_rwlock_unlock(&registry->table.lock);
    return status;
}

static tow_status visit_owner(tow_scope *scope, const tow_scope *beside,
                              const struct tow_metadata *owner)
{
    if (!beside) {
        tow_status status = tow_peers_visit(&scope->agent->peers, &owner->identity,
                                            owner->addresses, &scope->view.peer);
        scope->is_visit = status == TOW_OK;
        return status;
    }
    if (beside->view.peer->identity.incarnation != owner->identity.incarnation)
        return tow_fail(TOW_ERR_BAD_DATA, "the scope's blob is not from \"%.100s\"",
                        tow_scope_owner(beside));
    scope->view.peer = beside->view.peer;
    tow_ref_get(&scope->view.peer->ref);
    return TOW_OK;
}

static tow_status load(tow_agent *agent, bool visits, const tow_scope *beside, const void *bytes,
                       size_t size, tow_scope **out)
{
    tow_scope *scope;
    tow_status status = tow_agent_check_routes(agent);
    if (status != TOW_OK || (status = begin(agent, &scope)) != TOW_OK)
        return status;
    struct tow_scope_blob blob;
    status = tow_scope_blob_read(bytes, size, &blob);
    scope->is_loaded = true;
    scope->view.regions = blob.regions;
    if (status != TOW_OK)
        return finish(scope, status, out);
    scope->view.key = blob.key;
    scope->view.writable = blob.writable;
    status = visits ? visit_owner(scope, beside, &blob.owner)
                    : tow_peers_commit(&agent->peers, &blob.owner, &scope->view.peer);
    if (status != TOW_OK)
        return finish(scope, status, out);
    scope->view.revivals = beside ? beside->view.revivals : scope->view.peer->revivals;
    status = scope->view.peer->table->remote ? TOW_OK : take_own_regions(scope);
    return finish(scope, status == TOW_OK ? tow_scope_view_survey(&scope->view) : status, out);
}

tow_status tow_scope_load(tow_agent *agent, const void *blob, size_t size, tow_scope **out)
{
    return agent && blob && out ? load(agent, false, NULL, blob, size, out) : tow_fail_null();
}

tow_status tow_scope_visit(tow_agent *agent, tow_scope *beside, const void *blob, size_t size,
                           tow_scope **out)
{
    if (!agent || !blob || !out)
        return tow_fail_null();
    if (beside && beside->agent != agent)
        return tow_fail(TOW_ERR_INVALID, "the scope `beside` is a handle of another agent's");
    return load(agent, true, beside, blob, size, out);
}

const char *tow_scope_owner(const tow_scope *scope)
{
    return scope ? scope->view.peer->identity.name : NULL;
}

tow_status tow_scope_area(const tow_scope *scope, size_t index, tow_area_info *info)
{
    if (!scope || !info)
        return tow_fail_null();
    if (index >= scope->view.regions.count)
        return tow_fail(TOW_ERR_NOT_FOUND, "the scope has no area number %zu", index);
    const struct tow_region *region = scope->view.regions.at[index];
    bool is_ours = !scope->view.peer->table->remote;
    *info = (tow_area_info){region->type, tow_region_block(region),
                            scope->view.writable && region->facts.writable,
                            is_ours && region->type == TOW_MEM_HOST && !region->facts.fragile};
    return TOW_OK;
}

tow_status tow_scope_prepare(tow_scope *scope, tow_memory type, const tow_rows *rows, size_t count,
                             tow_prepared **prepared)
{
    if (!scope || (count && !rows) || !prepared)
        return tow_fail_null();
    tow_status status = tow_agent_enter(scope->agent);
    if (status != TOW_OK)
        return status;
    return tow_agent_leave(scope->agent, tow_prepared_of_rows(&scope->agent->requests, &scope->view,
                                                              type, rows, count, prepared));
}

tow_status tow_scope_close(tow_scope *scope)
{
    if (!scope)
        return tow_fail_null();
    struct tow_agent *agent = scope->agent;
    if (scope->is_loaded || tow_agent_inherited(agent))
        return TOW_OK;
    pthread_mutex_lock(&scope->closing);
    tow_status status = TOW_OK;
    if (!scope->is_closed) /* closing the agent has deregistered it, or failed to */
        status = tow_agent_enter(agent) == TOW_OK ? tow_agent_leave(agent, withdraw(scope))
                                                  : tow_agent_close(agent);
    scope->is_closed = status == TOW_OK;
    pthread_mutex_unlock(&scope->closing);
    return status;
}

tow_status tow_scope_destroy(tow_scope *scope)
{
    if (!scope || tow_agent_inherited(scope->agent))
        return TOW_OK;
    tow_status status = tow_scope_close(scope);
    if (scope->is_visit && tow_agent_enter(scope->agent) == TOW_OK) {
        tow_peers_end_visit(&scope->agent->peers, scope->view.peer);
        tow_agent_leave(scope->agent, TOW_OK);
    }
    tow_ref_put(&scope->view.ref);
    return status;
}
