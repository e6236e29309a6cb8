#include "lists/runs.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/linux.h"

#include <sys/mman.h>
#include <unistd.h>

/* After this many blocks that formed few runs, the rest are expected to form none. */
#define IRREGULAR_AFTER 1024

static void destroy(struct tow_ref *ref)
{
    struct tow_runs *runs = TOW_CONTAINER(ref, struct tow_runs, ref);
    free(runs->at);
    free(runs);
}

struct tow_runs *tow_runs_create(void)
{
    struct tow_runs *runs = calloc(1, sizeof(*runs));
    if (!runs)
        return NULL;
    tow_ref_init(&runs->ref, destroy);
    runs->low = runs->shortest = UINT64_MAX;
    return runs;
}

struct tow_runs *tow_runs_clone(const struct tow_runs *runs)
{
    struct tow_runs *copy = tow_runs_create();
    if (copy && tow_runs_reserve(copy, runs->count, 0) != TOW_OK) {
        tow_ref_put(&copy->ref);
        return NULL;
    }
    for (size_t i = 0; copy && i < runs->count; i++)
        tow_runs_append(copy, runs->at[i]);
    return copy;
}

tow_status tow_runs_reserve(struct tow_runs *runs, size_t more, uint64_t blocks)
{
    if (blocks > TOW_BLOCKS_MAX - runs->blocks)
        return tow_fail(TOW_ERR_LIMIT, "a list holds at most %u blocks", TOW_BLOCKS_MAX);
    if (runs->count + more > runs->capacity &&
        !tow_grow(&runs->at, &runs->capacity, runs->count + more, sizeof(*runs->at)))
        return tow_fail_memory();
    return TOW_OK;
}

static bool continues(const struct tow_run *run, uint64_t stride, const tow_block *block)
{
    uint64_t last = run->address + (run->count - 1) * run->stride;
    return block->address - last == stride && block->address >= last &&
           block->length == run->length && block->device == run->device;
}

static inline void add_one(struct tow_runs *runs, const tow_block *block)
{
    tow_runs_widen(runs, block);
    uint32_t index = runs->blocks++;
    struct tow_run *last = runs->count ? &runs->at[runs->count - 1] : NULL;
    if (last && last->count > 1 && continues(last, last->stride, block)) {
        last->count++;
        return;
    }
    /* It takes three to start a run. Any two blocks are evenly spaced, and pairing them would cost
     * a shuffled list its direct lookup. */
    if (runs->count > 1 && last->count == 1 && last[-1].count == 1) {
        uint64_t stride = block->address - last->address;
        tow_block middle = tow_run_block(last, last->first);
        if (continues(last - 1, stride, &middle) && continues(last, stride, block)) {
            last[-1].stride = stride;
            last[-1].count = 3;
            runs->count--;
            return;
        }
    }
    runs->at[runs->count++] =
        (struct tow_run){block->address, block->length, 0, block->device, index, 1};
}

/* Adds as many blocks as continue the last run, which is where regular lists spend their time. */
static size_t extend(struct tow_runs *runs, const tow_block *blocks, size_t count)
{
    struct tow_run *run = &runs->at[runs->count - 1];
    tow_block next = tow_run_block(run, runs->blocks - 1);
    size_t taken = 0;
    while (taken < count && !__builtin_add_overflow(next.address, run->stride, &next.address) &&
           ((blocks[taken].address ^ next.address) | (blocks[taken].length ^ next.length) |
            (blocks[taken].device ^ next.device)) == 0)
        taken++;
    if (taken)
        tow_runs_widen(runs, &blocks[taken - 1]);
    run->count += (uint32_t)taken;
    runs->blocks += (uint32_t)taken;
    return taken;
}

/* One call faults the pages in faster than touching each does. */
static tow_status reserve_resident(struct tow_runs *runs, size_t more)
{
    tow_status status = tow_runs_reserve(runs, more, 0);
    if (status == TOW_OK) {
        char *start = (char *)(runs->at + runs->count);
        size_t lead = (uintptr_t)start % (size_t)getpagesize();
        (void)madvise(start - lead, lead + more * sizeof(*runs->at), MADV_POPULATE_WRITE);
    }
    return status;
}

tow_status tow_runs_add(struct tow_runs *runs, const tow_block *blocks, size_t count)
{
    if (count == 1 && runs->count < runs->capacity) {
        add_one(runs, blocks);
        return TOW_OK;
    }
    /* Room is made as needed, since regular blocks need next to none. Adding rewrites at most the
     * last two runs, so those and the totals are enough to go back. */
    struct tow_runs before = *runs;
    struct tow_run tail[2];
    size_t kept = count > 1 ? tow_min(runs->count, 2) : 0;
    for (size_t i = 0; i < kept; i++)
        tail[i] = runs->at[before.count - 1 - i];
    for (size_t i = 0; i < count; i++) {
        bool irregular = i >= IRREGULAR_AFTER && runs->count > before.count + i - i / 8;
        if (runs->count == runs->capacity && (irregular ? reserve_resident(runs, count - i)
                                                        : tow_runs_reserve(runs, 1, 0)) != TOW_OK) {
            before.at = runs->at;
            before.capacity = runs->capacity;
            *runs = before;
            for (size_t k = 0; k < kept; k++)
                runs->at[before.count - 1 - k] = tail[k];
            return TOW_ERR_NO_MEMORY;
        }
        add_one(runs, &blocks[i]);
        if (runs->at[runs->count - 1].count > 1)
            i += extend(runs, blocks + i + 1, count - i - 1);
    }
    return TOW_OK;
}

void tow_runs_replace(struct tow_runs *runs, uint32_t index, const tow_block *block)
{
    tow_runs_widen(runs, block);
    runs->at[index] = (struct tow_run){block->address, block->length, 0, block->device, index, 1};
}

size_t tow_runs_search(const struct tow_runs *runs, uint32_t index)
{
    /* Every run has at least one block, which narrows the search when most have exactly one. */
    size_t surplus = runs->blocks - runs->count;
    size_t low = index > surplus ? index - surplus : 0;
    size_t high = tow_min(index, runs->count - 1);
    while (low < high) {
        size_t middle = high - (high - low) / 2;
        if (runs->at[middle].first <= index)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}
