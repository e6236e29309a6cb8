/* A region's keys and its pin, in all of an agent's memory domains. spi/domain.h gives the order of
 * the steps, and says which of them run under the table's write lock. */
#pragma once

#include "spi/transport.h"

/* An agent's open backends. One that has opened stays until the agent closes. */
struct tow_instances {
    _Atomic(void *) at[TOW_BACKENDS_MAX]; /* by id */
    _Atomic uint32_t open;                /* the ids, as bits */
    atomic_bool prepares;                 /* one of their domains has a prepare() */
};

/* `ids` is a bit mask of backends, all of them open. */
tow_status tow_keys_prepare(struct tow_instances *instances, uint32_t ids,
                            struct tow_region *region);
tow_status tow_keys_add(struct tow_instances *instances, uint32_t ids, struct tow_region *region);

void tow_keys_revoke(struct tow_instances *instances, struct tow_region *region);
void tow_keys_remove(struct tow_instances *instances, struct tow_region *region);

/* Frees the keys that are left, and the pin. */
void tow_keys_dispose(struct tow_instances *instances, struct tow_region *region);

/* For a region that is in no table. It does nothing in a domain that does not pin. */
tow_status tow_keys_pin(struct tow_instances *instances, struct tow_region *region, uint8_t domain);
void tow_keys_unpin(struct tow_instances *instances, struct tow_region *region);
