/* Registering and allocating in one domain, and taking that back. */
#include "agent/domain.h"
#include "agent/register.h"

#include "base/log.h"

static tow_status report(const tow_domain *domain, unsigned flags, tow_status status)
{
    struct tow_fault fault = {0};
    if (status != TOW_OK) {
        tow_fault_keep(&fault,
                       tow_fail(status, "domain %s: %s", domain->info.name, tow_last_error()));
        tow_log(flags & TOW_REGISTER_QUIET ? TOW_LOG_DEBUG : TOW_LOG_ERROR, "%s", fault.message);
    }
    return tow_fault_raise(&fault);
}

/* What the cache cannot keep or pin is registered on its own, which also reports why not. */
static bool take_cached(tow_domain *domain, tow_memory type, tow_registration *registration)
{
    struct tow_region *region;
    if (tow_cache_get(&domain->agent->cache, type, &registration->block, false, domain->id,
                      &region) != TOW_OK)
        return false;
    registration->cached =
        region->uses && (region->pin || !(domain->info.operations & TOW_DOMAIN_PIN));
    if (registration->cached)
        registration->region = region;
    else
        tow_ref_put(&region->ref);
    return registration->cached;
}

static tow_status enrol(tow_domain *domain, tow_registration *registration, unsigned flags)
{
    tow_block *block = &registration->block;
    tow_memory type = tow_type_of(block);
    if (!(domain->info.types >> type & 1))
        return tow_fail(TOW_ERR_UNSUPPORTED, "it takes no %s memory", tow_memory_name(type));
    if ((flags & TOW_REGISTER_CACHED) && block->length && take_cached(domain, type, registration))
        return TOW_OK;
    bool remote = !(flags & TOW_REGISTER_CACHED) && (domain->info.operations & TOW_DOMAIN_KEY);
    return tow_registry_add_to(&domain->agent->registry, domain->id, remote, type, block,
                               flags & TOW_REGISTER_READ_ONLY, &registration->region);
}

static tow_status make(tow_domain *domain, const void *address, size_t length, unsigned flags,
                       tow_registration **out)
{
    tow_registration *registration = malloc(sizeof(*registration));
    if (!registration)
        return tow_fail_memory();
    *registration = (tow_registration){.domain = domain, .block = {(uintptr_t)address, length}};
    tow_status status = enrol(domain, registration, flags);
    if (status == TOW_ERR_NO_MEMORY) { /* the cache's idle pins may have the locked memory */
        tow_cache_count(&domain->agent->cache, true);
        status = enrol(domain, registration, flags);
    }
    if (status != TOW_OK) {
        free(registration);
        return status;
    }
    pthread_mutex_lock(&domain->lock);
    tow_chain_append(&domain->registrations, &registration->node);
    pthread_mutex_unlock(&domain->lock);
    *out = registration;
    return TOW_OK;
}

tow_status tow_domain_register(tow_domain *domain, const void *address, size_t length,
                               unsigned flags, tow_registration **registration)
{
    if (!domain || !registration)
        return tow_fail_null();
    if (flags & ~(unsigned)(TOW_REGISTER_READ_ONLY | TOW_REGISTER_QUIET | TOW_REGISTER_CACHED))
        return tow_fail(TOW_ERR_INVALID, "unknown registration flags %#x", flags);
    tow_status status = tow_domain_enter(domain, TOW_DOMAIN_REGISTER, "register");
    if (status != TOW_OK)
        return status;
    status = make(domain, address, length, flags, registration);
    tow_lifetime_leave(&domain->agent->lifetime);
    return report(domain, flags, status);
}

static tow_status allocate(const tow_domain *domain, tow_allocation *allocation)
{
    static const char *const names[] = {"",       "huge",    "transparent", "pages",
                                        "device", "managed", "pinned"};
    const struct tow_device *device = tow_device_of(allocation->type);
    if (!device || !(domain->info.types >> allocation->type & 1))
        return tow_fail(TOW_ERR_UNSUPPORTED, "it allocates no %s memory",
                        tow_memory_name(allocation->type));
    if (allocation->size == 0)
        return tow_fail(TOW_ERR_INVALID, "cannot allocate 0 bytes");
    char reasons[TOW_MESSAGE_SIZE] = "";
    tow_status status = TOW_ERR_INVALID;
    for (size_t i = 0, used = 0;
         i < TOW_COUNT(allocation->methods) && (!i || allocation->methods[i]); i++) {
        tow_alloc_method method =
            allocation->methods[i] ? allocation->methods[i] : device->usual_method;
        if ((unsigned)method >= TOW_COUNT(names))
            return tow_fail(TOW_ERR_INVALID, "%d is no tow_alloc_method", (int)method);
        struct tow_wish wish = {allocation->size,
                                allocation->name,
                                method,
                                allocation->device,
                                tow_backends[domain->id]->domain.shares,
                                tow_device_of(TOW_MEM_HOST)};
        status = tow_allocator_of(allocation->type, method)->alloc(&wish, &allocation->address);
        if (status == TOW_OK) {
            allocation->size = wish.size;
            allocation->method = method;
            return TOW_OK;
        }
        used += (size_t)snprintf(reasons + used, sizeof(reasons) - used, "%s%s: %.100s",
                                 i ? "; " : "", names[method], tow_last_error());
        if (!allocation->methods[i])
            break;
    }
    return tow_fail(status, "cannot allocate \"%s\" (%s)", allocation->name ? allocation->name : "",
                    reasons);
}

tow_status tow_domain_alloc(tow_domain *domain, tow_allocation *allocation,
                            tow_registration **registration)
{
    if (!domain || !allocation || !registration)
        return tow_fail_null();
    if (allocation->flags & ~(unsigned)TOW_REGISTER_QUIET)
        return tow_fail(TOW_ERR_INVALID, "unknown allocation flags %#x", allocation->flags);
    tow_status status = tow_domain_enter(domain, TOW_DOMAIN_ALLOC, "allocate");
    if (status != TOW_OK)
        return status;
    status = allocate(domain, allocation);
    if (status == TOW_OK) {
        const struct tow_device *device = tow_allocator_of(allocation->type, allocation->method);
        status = make(domain, allocation->address, allocation->size, 0, registration);
        if (status == TOW_OK)
            (*registration)->allocator = device;
        else
            device->free(allocation->address);
    }
    tow_lifetime_leave(&domain->agent->lifetime);
    return report(domain, allocation->flags, status);
}

static void discard(tow_registration *registration)
{
    tow_domain *domain = registration->domain;
    pthread_mutex_lock(&domain->lock);
    tow_chain_remove(&registration->node);
    pthread_mutex_unlock(&domain->lock);
    tow_ref_put(&registration->region->ref);
    if (registration->cached)
        tow_cache_released(&domain->agent->cache);
    free(registration);
}

tow_status tow_registration_end(tow_registration *registration)
{
    struct tow_agent *agent = registration->domain->agent;
    tow_status status = TOW_OK;
    if (tow_agent_inherited(agent))
        return tow_lifetime_fail(&agent->lifetime);
    if (!registration->cached && tow_agent_enter(agent) != TOW_OK) {
        status = tow_agent_close(agent); /* which has deregistered it, or failed to */
    } else if (!registration->cached) {
        status = tow_remove(&(struct tow_removal){agent, {&registration->region, 1}},
                            agent->settings.common.timeout_ns);
        tow_lifetime_leave(&agent->lifetime);
    }
    if (status != TOW_OK)
        return status;
    if (registration->allocator)
        status = registration->allocator->free(tow_pointer(registration->block.address));
    discard(registration);
    return status;
}

static tow_status invalidate(tow_registration *registration, const tow_completion *completion)
{
    struct tow_agent *agent = registration->domain->agent;
    tow_status status = tow_domain_enter(registration->domain, TOW_DOMAIN_INVALIDATE, "invalidate");
    if (status != TOW_OK)
        return status;
    if (!registration->cached)
        status = tow_invalidate(agent, registration->region, completion);
    tow_lifetime_leave(&agent->lifetime);
    if (status < 0)
        return status;
    discard(registration);
    if (status == TOW_OK)
        completion->done(completion->arg, TOW_OK);
    return TOW_OK;
}

tow_status tow_domain_deregister(tow_registration *registration, const tow_completion *invalidated)
{
    if (!registration || (invalidated && !invalidated->done))
        return tow_fail_null();
    if (registration->allocator)
        return tow_fail(TOW_ERR_INVALID, "this memory is the domain's; use tow_domain_free");
    return invalidated ? invalidate(registration, invalidated) : tow_registration_end(registration);
}

tow_status tow_domain_free(tow_registration *registration)
{
    if (registration && !registration->allocator)
        return tow_fail(TOW_ERR_INVALID, "this memory is the caller's; use tow_domain_deregister");
    return registration ? tow_registration_end(registration) : TOW_OK;
}

tow_status tow_domain_advise(tow_registration *registration, const void *address, size_t length,
                             tow_advice advice)
{
    if (!registration)
        return tow_fail_null();
    uint64_t offset = (uintptr_t)address - registration->block.address;
    if (offset > registration->block.length || length > registration->block.length - offset)
        return tow_fail(TOW_ERR_INVALID, "%zu bytes at %p lie outside the registration", length,
                        address);
    if ((unsigned)advice > TOW_ADVISE_HUGE_PAGES)
        return tow_fail(TOW_ERR_INVALID, "%d is no tow_advice", (int)advice);
    return tow_device_of(registration->region->type)->advise((uintptr_t)address, length, advice);
}
