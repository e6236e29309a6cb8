#include "cli/pool.h"

#include "base/error.h"

#include <sys/mman.h>

static uint64_t word_at(enum pool_owner owner, uint64_t offset)
{
    return (offset + owner) * UINT64_C(0x9e3779b97f4a7c15);
}

static void fill(char *to, uint64_t size, enum pool_owner owner, uint64_t offset)
{
    uint64_t at = 0;
    for (; at + 8 <= size; at += 8)
        memcpy(to + at, &(uint64_t){word_at(owner, offset + at)}, 8);
    memcpy(to + at, &(uint64_t){word_at(owner, offset + at)}, size - at);
}

static bool holds(const char *bytes, uint64_t size, enum pool_owner owner, uint64_t offset)
{
    uint64_t at = 0, differences = 0;
    for (uint64_t word; at + 8 <= size; at += 8) {
        memcpy(&word, bytes + at, 8);
        differences |= word ^ word_at(owner, offset + at);
    }
    return !differences &&
           memcmp(bytes + at, &(uint64_t){word_at(owner, offset + at)}, size - at) == 0;
}

void pool_fill(const struct pool *pool)
{
    fill(pool->bytes, pool->size, pool->owner, 0);
}

tow_status pool_create(struct pool *pool, uint64_t size, enum pool_owner owner, bool shared)
{
    void *bytes = NULL;
    if (shared) {
        tow_status status = tow_alloc(size, &bytes);
        if (status != TOW_OK)
            return status;
    } else {
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (bytes == MAP_FAILED)
            return tow_fail(TOW_ERR_NO_MEMORY, "cannot allocate a pool of %lu bytes", size);
    }
    *pool = (struct pool){bytes, size, owner, shared};
    pool_fill(pool);
    return TOW_OK;
}

void pool_destroy(struct pool *pool)
{
    if (pool->shared)
        tow_free(pool->bytes);
    else if (pool->bytes)
        munmap(pool->bytes, pool->size);
    *pool = (struct pool){0};
}

static uint64_t next_random(uint64_t *state)
{
    uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

tow_status picks_create(struct picks *picks, uint64_t pool_size, uint64_t count,
                        uint64_t block_size, uint64_t seed)
{
    *picks = (struct picks){count, block_size};
    /* Every second cell is left out, which keeps the blocks apart. */
    uint64_t cell = (block_size + 7) / 8 * 8;
    uint64_t places = block_size && block_size <= pool_size ? (pool_size / cell + 1) / 2 : 0;
    if (count == 0 || count > places)
        return tow_fail(
            TOW_ERR_INVALID,
            "a pool of %lu bytes has room for %lu blocks of %lu bytes that do not touch; "
            "give a larger --pool",
            pool_size, places, block_size);
    for (int owner = INITIATOR; owner <= TARGET; owner++) {
        uint64_t *offsets = picks->of[owner] = calloc(count, sizeof(uint64_t));
        uint8_t *taken = calloc(places / 8 + 1, 1);
        if (!offsets || !taken) {
            free(taken);
            picks_destroy(picks);
            return tow_fail_memory();
        }
        for (uint64_t i = 0; i < count;) {
            uint64_t place = next_random(&seed) % places;
            if (!(taken[place / 8] >> place % 8 & 1))
                offsets[i++] = place * 2 * cell;
            taken[place / 8] |= (uint8_t)(1u << place % 8);
        }
        free(taken);
    }
    return TOW_OK;
}

void picks_destroy(struct picks *picks)
{
    free(picks->of[INITIATOR]);
    free(picks->of[TARGET]);
    picks->of[INITIATOR] = picks->of[TARGET] = NULL;
}

bool pool_check_and_restore(const struct pool *pool, const struct picks *picks)
{
    enum pool_owner other = pool->owner == INITIATOR ? TARGET : INITIATOR;
    bool right = true;
    for (uint64_t i = 0; i < picks->count; i++) {
        uint64_t offset = picks->of[pool->owner][i];
        right &= holds(pool->bytes + offset, picks->block_size, other, picks->of[other][i]);
        fill(pool->bytes + offset, picks->block_size, pool->owner, offset);
    }
    return right;
}
