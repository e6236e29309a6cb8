/* Plain loops on two cores, with no engine around them. They bound the routes on one host. */
#include "base/copy.h"
#include "base/util.h"
#include "cli/pool.h"
#include "median.h"

#include <pthread.h>

#define POOL (1024 * TOW_MIB)
#define RING TOW_MIB
#define BURST (128 * TOW_KIB)

enum {
    SAMPLES = 21,
    TRIPS = 1000,
    MOVES_MAX = 32
};

enum way {
    ONE_COPY,
    THROUGH_THE_CACHE,
    PAST_THE_CACHE,
    ROUND_TRIPS,
    WAYS
};

static struct pool pools[TARGET + 1];
static struct picks picks;
static enum way way;
static _Alignas(4096) char ring[RING];
static struct {
    _Alignas(128) _Atomic uint64_t value;
} started, ended, sent, received;

static void require(bool condition)
{
    if (!condition) {
        fprintf(stderr, "bench_two_cores failed: %s\n", tow_last_error());
        exit(1);
    }
}

static void await(_Atomic uint64_t *count, uint64_t least)
{
    while (*count < least) {
    }
}

/* Where a side has a block. Side 0 is the ring. */
static char *place_of(int side, uint64_t block)
{
    return side ? pools[side].bytes + picks.of[side][block]
                : ring + block * picks.block_size % RING;
}

static void copy_burst(int to, int from, uint64_t burst, bool streaming)
{
    struct tow_move moves[MOVES_MAX];
    uint64_t count = BURST / picks.block_size;
    for (uint64_t i = 0, block = burst * count; i < count; i++, block++)
        moves[i] = (struct tow_move){place_of(to, block), place_of(from, block), picks.block_size};
    tow_copy(moves, count, streaming);
}

static void do_share(bool is_source)
{
    uint64_t bursts = picks.count * picks.block_size / BURST;
    for (uint64_t i = 0; i < (way == ROUND_TRIPS ? TRIPS : bursts); i++) {
        if (way == ONE_COPY) {
            if ((i = sent.value++) < bursts)
                copy_burst(INITIATOR, TARGET, i, true);
        } else if (is_source) {
            await(&received.value, way == ROUND_TRIPS ? i : i + 1 - tow_min(i + 1, RING / BURST));
            if (way != ROUND_TRIPS)
                copy_burst(0, TARGET, i, way == PAST_THE_CACHE);
            sent.value = i + 1;
        } else {
            await(&sent.value, i + 1);
            if (way != ROUND_TRIPS)
                copy_burst(INITIATOR, 0, i, true);
            received.value = i + 1;
        }
    }
}

static void *be_source(void *unused)
{
    for (uint64_t turn = 1;; turn++) {
        await(&started.value, turn);
        do_share(true);
        ended.value = turn;
    }
    return NULL;
}

static void measure(uint64_t count, uint64_t size)
{
    uint64_t ns[WAYS][SAMPLES];
    for (size_t i = 0; i < (size_t)WAYS * SAMPLES; i++) {
        require(picks_create(&picks, POOL, count, size, i) == TOW_OK);
        way = (enum way)(i % WAYS);
        sent.value = received.value = 0;
        uint64_t before = tow_now(), turn = ++started.value;
        do_share(false);
        await(&ended.value, turn);
        ns[way][i / WAYS] = tow_now() - before;
        require(way == ROUND_TRIPS || pool_check_and_restore(&pools[INITIATOR], &picks));
        picks_destroy(&picks);
    }
    double medians[WAYS], bytes = (double)(count * size);
    for (size_t i = 0; i < WAYS; i++)
        medians[i] = (double)median_of(ns[i], SAMPLES);
    printf("Two cores, %lu x %lu KiB, GB/s: %.1f in one copy, %.1f by a ring through the cache and "
           "%.1f past it. A cache line's round trip takes %.0f ns\n",
           count, size / TOW_KIB, bytes / medians[ONE_COPY], bytes / medians[THROUGH_THE_CACHE],
           bytes / medians[PAST_THE_CACHE], medians[ROUND_TRIPS] / TRIPS);
}

int main(void)
{
    pthread_t source;
    for (int side = INITIATOR; side <= TARGET; side++)
        require(pool_create(&pools[side], POOL, (enum pool_owner)side, false) == TOW_OK);
    require(pthread_create(&source, NULL, be_source, NULL) == 0);
    measure(4096, 32 * TOW_KIB);
    measure(16384, 4 * TOW_KIB);
    return 0;
}
