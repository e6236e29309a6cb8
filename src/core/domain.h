#ifndef TOW_CORE_DOMAIN_H
#define TOW_CORE_DOMAIN_H

#include "core/agent.h"
#include "towline/domain.h"

struct tow_domain {
    struct tow_agent *agent;
    tow_domain_info info;
    uint8_t id;
    pthread_mutex_t lock;
    struct tow_chain registrations;
};

struct tow_registration {
    struct tow_chain link;
    struct tow_domain *domain;
    struct tow_region *region;
    tow_block block;                  /* a cached region may be larger */
    const struct tow_kind *allocator; /* NULL if the memory is the caller's */
    bool cached;                      /* then the region is not the registry's */
};

/* Fails unless the domain has the operation and its agent is open, which it then enters. */
tow_status tow_domain_enter(tow_domain *domain, unsigned operation, const char *verb);

/* Deregisters it, frees its memory if that is ours, and on success the handle. */
tow_status tow_registration_end(tow_registration *registration);

/* Ends the invalidations that still wait, as the agent closes. */
void tow_invalidations_end(struct tow_agent *agent, tow_status status);

#endif
