#include "mooncake/regions.h"

#include "base/error.h"

#include <search.h>

struct region {
    struct mc_estate estate; /* the key of the tree */
    uint64_t added_at;
    bool writable, managed;
    bool busy; /* a call is registering or deregistering it, outside the lock */
};

tow_status mc_regions_init(struct mc_regions *regions, tow_agent *agent)
{
    *regions = (struct mc_regions){.agent = agent,
                                   .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    tow_domain_info info;
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && !regions->domain; i++) {
        status = tow_agent_domain(agent, i, &info);
        if (status == TOW_OK && info.usable)
            status = tow_domain_open(agent, info.name, &regions->domain);
    }
    return status;
}

static void free_with_buffer(void *node)
{
    struct region *region = node;
    if (region->managed)
        tow_free(tow_pointer(region->estate.address));
    free(region);
}

void mc_regions_free(struct mc_regions *regions, bool memory_is_unused)
{
    tdestroy(regions->tree, memory_is_unused ? free_with_buffer : free);
    if (regions->domain)
        tow_domain_close(regions->domain);
}

/* The region that has the byte at `address`, or NULL. The caller holds the lock. */
static struct region *region_at(const struct mc_regions *regions, uint64_t address)
{
    struct region **found =
        tfind(&(struct mc_estate){address, 1}, &regions->tree, mc_estate_compare);
    return found ? *found : NULL;
}

/* The regions that one call has made busy. */
struct claim {
    struct region **at;
    size_t count;
};

/* Ends a claim. The regions of the types in `dropped`, which has a bit for each, leave the tree. */
static void settle(struct mc_regions *regions, struct claim *claim, unsigned dropped)
{
    pthread_rwlock_wrlock(&regions->lock);
    for (size_t i = 0; i < claim->count; i++) {
        struct region *region = claim->at[i];
        region->busy = false;
        if (dropped >> region->estate.type & 1) {
            tdelete(region, &regions->tree, mc_estate_compare);
            free(region);
        }
    }
    pthread_rwlock_unlock(&regions->lock);
    free(claim->at);
}

/* Registers or deregisters the claim's regions of one type. */
static tow_status apply(tow_agent *agent, const struct claim *claim, tow_memory type, bool adding)
{
    tow_list *list = NULL;
    tow_status status = tow_list_create(type, &list);
    for (size_t i = 0; status == TOW_OK && i < claim->count; i++) {
        const struct mc_estate *estate = &claim->at[i]->estate;
        if (estate->type == type)
            status = tow_list_add(list, estate->address, estate->length, estate->device);
    }
    if (status == TOW_OK && tow_list_count(list))
        status = adding ? tow_register_list(agent, list, 0) : tow_deregister_list(agent, list);
    tow_list_destroy(list);
    return status;
}

/* `last` keeps what was found for the range before, which saves a search of the mappings. */
static tow_status identify(tow_domain *domain, struct region *region, tow_location *last)
{
    struct mc_estate *estate = &region->estate, known = {last->base, last->length};
    tow_status status = TOW_OK;
    if (!last->writable || !mc_estate_holds(&known, estate->address, estate->length))
        status = tow_domain_locate(domain, tow_pointer(estate->address), estate->length, last);
    estate->type = status == TOW_OK ? last->type : TOW_MEM_HOST;
    estate->device = estate->type == TOW_MEM_CUDA ? last->device : 0;
    region->writable = last->writable;
    return status;
}

/* Puts a copy of `wanted` in the tree, busy. */
static mc_code reserve(struct mc_regions *regions, const struct region *wanted, struct claim *claim)
{
    struct region *region = malloc(sizeof(*region));
    if (!region)
        return tow_fail(MC_FAILED, "out of memory");
    *region = *wanted;
    region->added_at = tow_now();
    pthread_rwlock_wrlock(&regions->lock);
    struct region **place = tsearch(region, &regions->tree, mc_estate_compare);
    mc_code code = place ? MC_OK : tow_fail(MC_FAILED, "out of memory");
    if (place && *place != region)
        code = tow_fail(MC_OVERLAP, "%lu bytes at %#lx overlap the region of %lu bytes at %#lx",
                        wanted->estate.length, wanted->estate.address, (*place)->estate.length,
                        (*place)->estate.address);
    pthread_rwlock_unlock(&regions->lock);
    if (code == MC_OK)
        claim->at[claim->count++] = region;
    else
        free(region);
    return code;
}

static mc_code add(struct mc_regions *regions, const uint64_t *addresses, const uint64_t *lengths,
                   size_t count, bool managed)
{
    if (count > TOW_REGIONS_MAX)
        return tow_fail(MC_FAILED, "an engine has at most %u regions", TOW_REGIONS_MAX);
    struct claim claim = {calloc(count + 1, sizeof(struct region *))};
    mc_code code = claim.at ? MC_OK : tow_fail(MC_FAILED, "out of memory");
    tow_location last = {0};
    for (size_t i = 0; code == MC_OK && i < count; i++) {
        struct region wanted = {{addresses[i], lengths[i]}, .managed = managed, .busy = true};
        if (lengths[i] == 0)
            code = tow_fail(MC_FAILED, "region %zu is empty", i);
        else if (identify(regions->domain, &wanted, &last) != TOW_OK)
            code = tow_fail(MC_FAILED, "region %zu: %s", i, tow_last_error());
        else
            code = reserve(regions, &wanted, &claim);
    }
    unsigned dropped = code == MC_OK ? 0 : ~0u;
    if (code == MC_OK && apply(regions->agent, &claim, TOW_MEM_CUDA, true) != TOW_OK) {
        dropped = ~0u;
    } else if (code == MC_OK && apply(regions->agent, &claim, TOW_MEM_HOST, true) != TOW_OK) {
        struct tow_fault cause = tow_fault_of(TOW_ERR_INVALID);
        bool undone = apply(regions->agent, &claim, TOW_MEM_CUDA, false) == TOW_OK;
        dropped = undone ? ~0u : 1u << TOW_MEM_HOST;
        tow_fault_raise(&cause);
    }
    settle(regions, &claim, dropped);
    return code == MC_OK && dropped ? MC_FAILED : code;
}

mc_code mc_register(struct mc_regions *regions, const uint64_t *addresses, const uint64_t *lengths,
                    size_t count)
{
    return add(regions, addresses, lengths, count, false);
}

static mc_code drop(struct mc_regions *regions, const uint64_t *addresses, size_t count,
                    bool managed)
{
    struct claim claim = {calloc(count + 1, sizeof(struct region *))};
    mc_code code = claim.at ? MC_OK : tow_fail(MC_FAILED, "out of memory");
    pthread_rwlock_wrlock(&regions->lock);
    for (size_t i = 0; code == MC_OK && i < count; i++) {
        struct region *region = region_at(regions, addresses[i]);
        if (region && region->estate.address == addresses[i] && region->managed == managed &&
            !region->busy) {
            region->busy = true;
            claim.at[claim.count++] = region;
        } else {
            code = tow_fail(MC_NOT_REGISTERED, "no %s starts at %#lx",
                            managed ? "managed buffer" : "registered region", addresses[i]);
        }
    }
    pthread_rwlock_unlock(&regions->lock);
    unsigned dropped = 0;
    for (tow_memory type = 0; code == MC_OK && type < MC_TYPES; type++) {
        code = apply(regions->agent, &claim, type, false) == TOW_OK ? MC_OK : MC_FAILED;
        dropped |= (unsigned)(code == MC_OK) << type;
    }
    settle(regions, &claim, dropped);
    return code;
}

mc_code mc_unregister(struct mc_regions *regions, const uint64_t *addresses, size_t count)
{
    return drop(regions, addresses, count, false);
}

mc_code mc_buffer_allocate(struct mc_regions *regions, uint64_t length, uint64_t *address)
{
    void *memory;
    length = tow_max(length, 1);
    if (tow_alloc(length, &memory) != TOW_OK)
        return MC_FAILED;
    *address = (uintptr_t)memory;
    mc_code code = add(regions, address, &length, 1, true);
    if (code != MC_OK)
        tow_free(memory);
    return code;
}

mc_code mc_buffer_free(struct mc_regions *regions, uint64_t address)
{
    mc_code code = drop(regions, &address, 1, true);
    return code == MC_OK && tow_free(tow_pointer(address)) != TOW_OK ? MC_FAILED : code;
}

static const struct region *holder_of(const struct mc_regions *regions, uint64_t address,
                                      uint64_t length)
{
    const struct region *region = region_at(regions, address);
    return region && !region->busy && mc_estate_holds(&region->estate, address, length) ? region
                                                                                        : NULL;
}

bool mc_regions_find(struct mc_regions *regions, uint64_t address, uint64_t length, uint64_t since,
                     struct mc_estate *estate)
{
    pthread_rwlock_rdlock(&regions->lock);
    const struct region *region = holder_of(regions, address, length);
    bool found = region && region->added_at <= since;
    if (found)
        *estate = region->estate;
    pthread_rwlock_unlock(&regions->lock);
    return found;
}

mc_code mc_regions_copy(struct mc_regions *regions, tow_direction direction, uint64_t address,
                        void *bytes, size_t length)
{
    if (length == 0)
        return MC_OK;
    mc_code code = MC_OK;
    pthread_rwlock_rdlock(&regions->lock);
    const struct region *region = holder_of(regions, address, length);
    if (!region || region->estate.type != TOW_MEM_HOST)
        code = tow_fail(MC_FAILED, "%zu bytes at %#lx lie in no registered region of host memory",
                        length, address);
    else if (direction == TOW_WRITE && !region->writable)
        code = tow_fail(MC_FAILED, "the memory at %#lx is read-only", address);
    else if (bytes && direction == TOW_WRITE)
        memmove(tow_pointer(address), bytes, length);
    else if (bytes)
        memmove(bytes, tow_pointer(address), length);
    pthread_rwlock_unlock(&regions->lock);
    return code;
}
