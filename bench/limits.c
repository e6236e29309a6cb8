/* Plain loops that bound what Towline can do on this machine, and what adoption costs. */
#include "base/copy.h"
#include "base/util.h"
#include "cli/pool.h"
#include "devices/host/maps.h"
#include "median.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define POOL (1024 * TOW_MIB)
#define RING TOW_MIB

enum {
    SAMPLES = 11,
    MOVES = 32
};

static void require(bool condition)
{
    if (!condition) {
        fprintf(stderr, "bench_limits failed: %s\n", tow_last_error());
        exit(1);
    }
}

static double median(uint64_t *ns)
{
    return (double)median_of(ns, SAMPLES);
}

enum way {
    GATHER_BY_MEMCPY,
    GATHER,
    SCATTER,
    WAYS
};

/* One end of the ring with nobody at the other: between cold blocks and a buffer in the cache. */
static uint64_t time_end(char *pool, const struct picks *picks, enum way way)
{
    static _Alignas(4096) char ring[RING];
    uint64_t size = picks->block_size, before = tow_now();
    for (uint64_t first = 0; first < picks->count; first += MOVES) {
        struct tow_move moves[MOVES];
        for (uint64_t i = 0; i < MOVES; i++) {
            char *cold = pool + picks->of[INITIATOR][first + i];
            char *warm = ring + (first + i) * size % RING;
            moves[i] = way == SCATTER ? (struct tow_move){cold, warm, size}
                                      : (struct tow_move){warm, cold, size};
            if (way == GATHER_BY_MEMCPY)
                memcpy(warm, cold, size);
        }
        if (way != GATHER_BY_MEMCPY)
            tow_copy(moves, MOVES, way == SCATTER);
    }
    uint64_t ns = tow_now() - before, last = picks->count - 1;
    require(memcmp(ring + last * size % RING, pool + picks->of[INITIATOR][last], size) == 0);
    return ns;
}

static void measure_ends(char *pool, uint64_t count, uint64_t size)
{
    uint64_t ns[WAYS][SAMPLES];
    for (size_t i = 0; i < (size_t)WAYS * SAMPLES; i++) {
        struct picks picks;
        require(picks_create(&picks, POOL, count, size, i) == TOW_OK);
        ns[i % WAYS][i / WAYS] = time_end(pool, &picks, (enum way)(i % WAYS));
        picks_destroy(&picks);
    }
    double bytes = (double)(count * size);
    printf("One core, %lu x %lu KiB, GB/s: gathers %.1f by memcpy and %.1f by our kernel, "
           "scatters %.1f\n",
           count, size / TOW_KIB, bytes / median(ns[GATHER_BY_MEMCPY]), bytes / median(ns[GATHER]),
           bytes / median(ns[SCATTER]));
}

static void *do_nothing(void *unused)
{
    return NULL;
}

static void measure_system(void)
{
    uint64_t calls[SAMPLES], threads[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        pthread_t thread;
        uint64_t before = tow_now();
        for (int k = 0; k < 1000; k++)
            getppid();
        calls[i] = tow_now() - before;
        before = tow_now();
        require(pthread_create(&thread, NULL, do_nothing, NULL) == 0);
        threads[i] = tow_now() - before;
        pthread_join(thread, NULL);
    }
    printf("An empty system call takes %.2f us, and starting a thread %.0f us\n",
           median(calls) / 1e6, median(threads) / 1e3);
}

/* What registering has to ask the kernel, so as to refuse memory that is not there. */
static void measure_lookups(const char *pool)
{
    uint64_t ns[SAMPLES];
    struct tow_maps *maps = NULL;
    struct tow_mapping mapping;
    require(tow_maps_open(&maps) == TOW_OK);
    for (int i = 0; i < SAMPLES; i++) {
        uint64_t before = tow_now();
        for (int k = 0; k < 1000; k++)
            require(tow_maps_next(maps, (uintptr_t)pool, &mapping) == TOW_OK);
        ns[i] = tow_now() - before;
    }
    tow_maps_close(maps);
    printf("Asking what is mapped at an address takes %.2f us\n", median(ns) / 1e6);
}

static void measure_adoption(const struct pool *pool)
{
    uint64_t in[SAMPLES], out[SAMPLES];
    tow_agent *agent;
    require(tow_agent_create("owner", NULL, &agent) == TOW_OK);
    for (int i = 0; i < SAMPLES; i++) {
        uint64_t before = tow_now();
        require(tow_register(agent, pool->bytes, POOL, TOW_REGISTER_ADOPT) == TOW_OK);
        in[i] = tow_now() - before;
        require(tow_deregister(agent, pool->bytes, POOL) == TOW_OK);
        out[i] = tow_now() - before - in[i];
    }
    tow_agent_destroy(agent);
    printf("Adopting 1 GiB takes %.2f s, and making it private again %.2f s\n", median(in) / 1e9,
           median(out) / 1e9);
}

int main(void)
{
    struct pool pool;
    require(pool_create(&pool, POOL, INITIATOR, false) == TOW_OK);
    measure_ends(pool.bytes, 4096, 32 * TOW_KIB);
    measure_ends(pool.bytes, 16384, 4 * TOW_KIB);
    measure_system();
    measure_lookups(pool.bytes);
    measure_adoption(&pool);
    pool_destroy(&pool);
    return 0;
}
