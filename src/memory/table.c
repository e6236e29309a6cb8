#include "memory/table.h"

#include "base/os.h"
#include "memory/confirm.h"

bool tow_regions_push(struct tow_regions *regions, struct tow_region *region)
{
    if (!tow_grow(&regions->at, &regions->capacity, regions->count + 1,
                  sizeof(struct tow_region *)))
        return false;
    regions->at[regions->count++] = region;
    return true;
}

void tow_regions_release(struct tow_regions *regions)
{
    for (size_t i = 0; i < regions->count; i++)
        tow_ref_put(&regions->at[i]->ref);
    free(regions->at);
    *regions = (struct tow_regions){0};
}

static void destroy_region(struct tow_ref *ref)
{
    struct tow_region *region = TOW_CONTAINER(ref, struct tow_region, ref);
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (region->keys[id])
            tow_backends[id]->domain.release(region->keys[id]);
    }
    free(region->name);
    free(region->pattern);
    free(region);
}

/* Memory has one address space whatever its device; each file or object has its own. */
static uint64_t space_of(tow_memory type, uint64_t device)
{
    return tow_is_storage(type) ? device : 0;
}

struct tow_region *tow_region_create(tow_memory type, const tow_block *block)
{
    struct tow_region *region = calloc(1, sizeof(*region) + tow_backends_end * sizeof(void *));
    if (!region)
        return NULL;
    tow_ref_init(&region->ref, destroy_region);
    region->type = type;
    region->domains = TOW_ALL_DOMAINS;
    region->device = block->device;
    region->range.space = space_of(type, block->device);
    region->range.start = block->address;
    region->range.end = block->address + block->length;
    return region;
}

tow_status tow_regions_add_new(struct tow_regions *regions, tow_memory type, const tow_block *block,
                               struct tow_region **region)
{
    if (regions->count == TOW_REGIONS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "an agent holds at most %u regions", TOW_REGIONS_MAX);
    *region = tow_region_create(type, block);
    if (*region && tow_regions_push(regions, *region))
        return TOW_OK;
    free(*region);
    return tow_fail_memory();
}

void tow_table_init(struct tow_table *table, bool remote)
{
    *table = (struct tow_table){.remote = remote};
    tow_rwlock_init(&table->lock);
}

void tow_table_clear(struct tow_table *table)
{
    for (size_t type = 0; type < TOW_MEMORY_TYPES; type++) {
        while (table->ranges[type].root)
            tow_table_remove(table, tow_region_of(table->ranges[type].root));
    }
}

void tow_table_destroy(struct tow_table *table)
{
    tow_table_clear(table);
    pthread_rwlock_destroy(&table->lock);
}

static void take(struct tow_table *table, struct tow_region *region)
{
    tow_ref_get(&region->ref);
    table->count++;
    if (region->domains != TOW_ALL_DOMAINS || tow_backends[region->keeper]->storage.prefix)
        table->choosy = true;
}

void tow_table_insert(struct tow_table *table, struct tow_region *region)
{
    take(table, region);
    tow_ranges_insert(&table->ranges[region->type], &region->range);
}

static bool follows(const struct tow_region *region, const struct tow_region *before)
{
    return tow_compare({before->type, region->type}, {before->range.space, region->range.space},
                       {before->range.end, region->range.start}) <= 0;
}

size_t tow_table_fill(struct tow_table *table, const struct tow_regions *regions)
{
    size_t count = 0;
    if (table->count)
        return 0;
    for (; count < regions->count; count++) {
        struct tow_region *region = regions->at[count];
        if (count && !follows(region, regions->at[count - 1]))
            break;
        take(table, region);
        tow_ranges_load(&table->ranges[region->type], &region->range);
    }
    for (size_t type = 0; type < TOW_MEMORY_TYPES; type++)
        tow_ranges_end_load(&table->ranges[type]);
    return count;
}

void tow_table_kill(struct tow_table *table, struct tow_region *region)
{
    if (!atomic_exchange(&region->dead, true))
        table->deaths++;
}

void tow_table_remove(struct tow_table *table, struct tow_region *region)
{
    tow_table_kill(table, region);
    tow_ranges_remove(&table->ranges[region->type], &region->range);
    table->count--;
    tow_ref_put(&region->ref);
}

static struct tow_range *each_covering(const struct tow_table *table, tow_memory type,
                                       const tow_block *block, tow_range_visit visit, void *arg)
{
    uint64_t end;
    if (__builtin_add_overflow(block->address, block->length, &end))
        return NULL;
    return tow_ranges_covering(&table->ranges[type], space_of(type, block->device), block->address,
                               end, visit, arg);
}

struct choice {
    uint64_t device;
    bool newest, remote;
    struct tow_region *best;
};

/* Three flags, the weightiest first, above six bits that count domains or tell of a pin. */
static int merit(const struct tow_region *region, bool remote)
{
    return !region->stale << 8 | !(remote && (region->denies & TOW_NO_READ)) << 7 |
           region->facts.writable << 6 |
           (remote ? __builtin_popcount(region->domains) : !!region->pin);
}

/* Among regions of equal merit: of the agent's own memory it takes the oldest, which is likely to
 * last longest. Of a peer's it takes the newest, which is the likeliest to exist still; the owner
 * accepts an older one in its place. Of storage it also takes the newest. */
static bool choose(struct tow_range *range, void *arg)
{
    struct choice *choice = arg;
    struct tow_region *region = tow_region_of(range), *best = choice->best;
    if (region->dead || region->scope || region->device != choice->device)
        return false;
    int lead = best ? merit(region, choice->remote) - merit(best, choice->remote) : 1;
    if (lead ? lead > 0 : (region->serial > best->serial) == choice->newest)
        choice->best = region;
    return false;
}

struct tow_region *tow_table_find(const struct tow_table *table, tow_memory type,
                                  const tow_block *block)
{
    struct choice choice = {.device = block->device,
                            .newest = table->remote || tow_is_storage(type),
                            .remote = table->remote};
    each_covering(table, type, block, choose, &choice);
    return choice.best;
}

struct match {
    const tow_block *block;
    bool (*visit)(struct tow_region *, void *);
    void *arg;
};

static bool visit_exact(struct tow_range *range, void *arg)
{
    const struct match *match = arg;
    tow_block block = tow_region_block(tow_region_of(range));
    return block.address == match->block->address && block.length == match->block->length &&
           block.device == match->block->device &&
           (!match->visit || match->visit(tow_region_of(range), match->arg));
}

struct tow_region *tow_table_match(const struct tow_table *table, tow_memory type,
                                   const tow_block *block,
                                   bool (*visit)(struct tow_region *, void *), void *arg)
{
    return tow_region_of(
        each_covering(table, type, block, visit_exact, &(struct match){block, visit, arg}));
}

struct overlap {
    const struct tow_region *region;
    uint64_t serial;
};

static bool is_older_other(struct tow_range *range, void *arg)
{
    const struct overlap *overlap = arg;
    const struct tow_region *other = tow_region_of(range);
    return other != overlap->region && other->serial < overlap->serial;
}

struct tow_region *tow_table_overlap(const struct tow_table *table, const struct tow_region *region,
                                     uint64_t serial)
{
    const struct tow_range *range = &region->range;
    return tow_region_of(tow_ranges_overlapping(&table->ranges[region->type], range->space,
                                                range->start, range->end, is_older_other,
                                                &(struct overlap){region, serial}));
}

static bool push_fails(struct tow_range *range, void *arg)
{
    return !tow_regions_push(arg, tow_region_of(range));
}

bool tow_table_list(const struct tow_table *table, struct tow_regions *regions)
{
    for (size_t type = 0; type < TOW_MEMORY_TYPES; type++) {
        if (tow_ranges_each(&table->ranges[type], push_fails, regions))
            return false;
    }
    return true;
}

struct claim {
    const struct tow_access *access;
    tow_status verdict;
};

/* A region no newer than the one that the peer names has been registered ever since that one was,
 * so the bytes are still the ones that the peer was told about. */
static bool stands_for(const struct tow_region *region, const struct tow_access *access)
{
    if (access->scope != TOW_ANY_SCOPE && access->scope != region->scope)
        return false;
    return (region->serial | access->serial) & TOW_SCOPED_SERIAL ? region->serial == access->serial
                                                                 : region->serial <= access->serial;
}

static bool allows(struct tow_range *range, void *arg)
{
    struct claim *claim = arg;
    const struct tow_region *region = tow_region_of(range);
    if (region->dead || !stands_for(region, claim->access) ||
        !(region->domains >> claim->access->domain & 1))
        return false;
    unsigned denial = claim->access->write ? TOW_NO_WRITE : TOW_NO_READ;
    claim->verdict = tow_region_denies(region) & denial ? TOW_ERR_DENIED : TOW_OK;
    return claim->verdict == TOW_OK;
}

tow_status tow_table_check(const struct tow_table *table, struct tow_access *access)
{
    struct claim claim = {access, TOW_ERR_NOT_REGISTERED};
    if ((access->type != TOW_MEM_HOST && access->type != TOW_MEM_CUDA) ||
        access->end < access->start)
        return claim.verdict;
    struct tow_range *range = tow_ranges_covering(&table->ranges[access->type], 0, access->start,
                                                  access->end, allows, &claim);
    if (range) {
        tow_region_confirm(tow_region_of(range));
        access->start = range->start;
        access->end = range->end;
        access->region = tow_region_of(range);
    }
    return claim.verdict;
}
