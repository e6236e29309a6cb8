/* An agent's own regions, and their standing in each memory domain.
 *
 * Deregistration has two halves, between which the agent stops local requests: withdraw() makes new
 * accesses fail, and settle() waits for those under way. */
#pragma once

#include "memory/adoption.h"
#include "memory/keys.h"
#include "memory/scopes.h"
#include "memory/supersede.h"

struct tow_registry {
    struct tow_table table;
    struct tow_instances instances;
    uint64_t last_serial;
    struct tow_round rounds[TOW_MEMORY_TYPES];
    struct tow_resident resident;
    struct tow_scopes scopes;
};

void tow_registry_init(struct tow_registry *registry);

/* Takes over a backend's instance, and shows it the regions so far. */
tow_status tow_registry_join(struct tow_registry *registry, uint8_t id, void *instance);

/* Registers each block, all or none. For storage, `names` has each block's metadata. Even
 * after a failure, `superseded` may have regions (see supersede.h): the caller stops the requests
 * that use those, and then passes them to tow_registry_retire(). */
tow_status tow_registry_add(struct tow_registry *registry, tow_memory type,
                            const struct tow_runs *blocks, char *const *names, bool read_only,
                            unsigned denies, bool adopts, struct tow_regions *superseded);

/* Closes the regions' files, which may block, and releases the array. */
void tow_registry_retire(struct tow_registry *registry, struct tow_regions *superseded);

/* Registers one block in one domain: for peers if `remote`, and otherwise by pinning it. The caller
 * gets a reference, and only tow_registry_withdraw_these() deregisters the region. */
tow_status tow_registry_add_to(struct tow_registry *registry, uint8_t domain, bool remote,
                               tow_memory type, const tow_block *block, bool read_only,
                               struct tow_region **region);

/* Registers a scope's areas, all or none. The caller releases `regions` whatever the outcome, and
 * only tow_registry_withdraw_these() deregisters them. `culprit` is as in tow_scope_create(). */
tow_status tow_registry_add_scope(struct tow_registry *registry, uint64_t scope,
                                  const tow_area *areas, size_t count, bool adopts, size_t *culprit,
                                  struct tow_regions *regions);

struct tow_withdrawal {
    struct tow_regions matched; /* one for each block */
    struct tow_regions dying;   /* those that lost their last use; holds no references */
};

/* `blocks` is NULL for every region. Only after success must `withdrawal` be settled. */
tow_status tow_registry_withdraw(struct tow_registry *registry, tow_memory type,
                                 const struct tow_runs *blocks, struct tow_withdrawal *withdrawal);

tow_status tow_registry_withdraw_these(struct tow_registry *registry,
                                       const struct tow_regions *regions,
                                       struct tow_withdrawal *withdrawal);

/* On failure the regions stay dead, but can be withdrawn again. */
tow_status tow_registry_settle(struct tow_registry *registry, struct tow_withdrawal *withdrawal,
                               uint64_t timeout_ns);

/* Drops whatever is left without waiting. */
void tow_registry_destroy(struct tow_registry *registry);
