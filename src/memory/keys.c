#include "memory/keys.h"

/* Storage has only the key that its keeper's claim() gave. */
static uint32_t domains_among(uint32_t ids, const struct tow_region *region)
{
    return tow_is_storage(region->type) ? 0 : ids & region->domains;
}

tow_status tow_keys_prepare(struct tow_instances *instances, uint32_t ids,
                            struct tow_region *region)
{
    tow_status status = TOW_OK;
    for (ids = domains_among(ids, region); status == TOW_OK && ids; ids &= ids - 1) {
        int id = __builtin_ctz(ids);
        if (tow_backends[id]->domain.prepare)
            status = tow_backends[id]->domain.prepare(instances->at[id], region, &region->keys[id]);
    }
    return status;
}

tow_status tow_keys_add(struct tow_instances *instances, uint32_t ids, struct tow_region *region)
{
    tow_status status = TOW_OK;
    for (ids = domains_among(ids, region); status == TOW_OK && ids; ids &= ids - 1) {
        int id = __builtin_ctz(ids);
        if (tow_backends[id]->domain.add)
            status = tow_backends[id]->domain.add(instances->at[id], region, &region->keys[id]);
        region->added |= (uint32_t)(status == TOW_OK && region->keys[id]) << id;
    }
    return status;
}

void tow_keys_revoke(struct tow_instances *instances, struct tow_region *region)
{
    for (uint32_t ids = region->added; ids; ids &= ids - 1) {
        int id = __builtin_ctz(ids);
        if (tow_backends[id]->domain.revoke)
            tow_backends[id]->domain.revoke(instances->at[id], region->keys[id]);
    }
}

void tow_keys_remove(struct tow_instances *instances, struct tow_region *region)
{
    for (; region->added; region->added &= region->added - 1) {
        int id = __builtin_ctz(region->added);
        if (tow_backends[id]->domain.remove)
            tow_backends[id]->domain.remove(instances->at[id], region->keys[id]);
        if (!tow_backends[id]->domain.dispose)
            region->keys[id] = NULL;
    }
}

void tow_keys_dispose(struct tow_instances *instances, struct tow_region *region)
{
    tow_keys_unpin(instances, region);
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (region->keys[id])
            tow_backends[id]->domain.dispose(instances->at[id], region->keys[id]);
        region->keys[id] = NULL;
    }
}

tow_status tow_keys_pin(struct tow_instances *instances, struct tow_region *region, uint8_t domain)
{
    if (!tow_backends[domain]->domain.pin)
        return TOW_OK;
    region->pinned_by = domain;
    return tow_backends[domain]->domain.pin(instances->at[domain], region, &region->pin);
}

void tow_keys_unpin(struct tow_instances *instances, struct tow_region *region)
{
    if (!region->pin)
        return;
    region->stale = true;
    tow_backends[region->pinned_by]->domain.unpin(instances->at[region->pinned_by], region->pin);
    region->pin = NULL;
}
