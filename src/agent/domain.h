#pragma once

#include "agent/agent.h"
#include "towline/domain.h"

struct tow_domain {
    struct tow_agent *agent;
    tow_domain_info info;
    uint8_t id;
    pthread_mutex_t lock;
    struct tow_chain registrations;
};

struct tow_registration {
    struct tow_chain node;
    struct tow_domain *domain;
    struct tow_region *region;
    tow_block block;                    /* a cached region may be larger */
    const struct tow_device *allocator; /* NULL if the memory is the caller's */
    bool cached;                        /* then the region is not the registry's */
};

/* Enters the domain's agent, if the domain has the operation. */
static inline tow_status tow_domain_enter(tow_domain *domain, unsigned operation, const char *verb)
{
    if (domain->info.operations & operation)
        return tow_agent_enter(domain->agent);
    return tow_fail(TOW_ERR_UNSUPPORTED, "domain %s cannot %s", domain->info.name, verb);
}

/* Deregisters it, frees its memory if that is ours, and on success the handle. */
tow_status tow_registration_end(tow_registration *registration);
