/* An engine's own regions. As in Mooncake they never overlap, and each is known by its start. */
#pragma once

#include "mooncake/codes.h"
#include "mooncake/estate.h"
#include "towline/domain.h"

#include <pthread.h>

struct mc_regions {
    tow_agent *agent;
    tow_domain *domain; /* any will do to find out what is at an address */
    pthread_rwlock_t lock;
    void *tree; /* for tsearch() */
};

/* Needs mc_regions_free() even if it fails. */
tow_status mc_regions_init(struct mc_regions *regions, tow_agent *agent);

/* Call once the agent is closed. The managed buffers are freed only if `memory_is_unused`. */
void mc_regions_free(struct mc_regions *regions, bool memory_is_unused);

/* Each of these two does all or nothing, unless a frozen peer holds up a deregistration. */
mc_code mc_register(struct mc_regions *regions, const uint64_t *addresses, const uint64_t *lengths,
                    size_t count);
mc_code mc_unregister(struct mc_regions *regions, const uint64_t *addresses, size_t count);

/* A managed buffer is registered memory that the engine owns. */
mc_code mc_buffer_allocate(struct mc_regions *regions, uint64_t length, uint64_t *address);
mc_code mc_buffer_free(struct mc_regions *regions, uint64_t address);

/* Finds the region that holds a range, which is not empty, and that was there already at the
 * time `since`. */
bool mc_regions_find(struct mc_regions *regions, uint64_t address, uint64_t length, uint64_t since,
                     struct mc_estate *estate);

/* Copies between `bytes` and a range of registered host memory: into the range for TOW_WRITE. With
 * NULL for `bytes` it only checks the range. */
mc_code mc_regions_copy(struct mc_regions *regions, tow_direction direction, uint64_t address,
                        void *bytes, size_t length);
