/* Times hits and misses of the registration cache, in turns, on each domain that pins. */
#include "base/util.h"
#include "median.h"
#include "towline/towline.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    SAMPLES = 201
};

static void must(bool condition)
{
    if (!condition) {
        fprintf(stderr, "bench_cache: %s\n", tow_last_error());
        exit(1);
    }
}

static void measure(tow_agent *agent, const char *name, size_t size)
{
    tow_domain *domain = NULL;
    uint64_t ns[2][SAMPLES];
    tow_cache_stats before = {sizeof(before)}, after = before;
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(bytes != MAP_FAILED && tow_domain_open(agent, name, &domain) == TOW_OK);
    memset(bytes, 1, size);
    must(tow_cache_query(agent, &before) == TOW_OK);
    for (size_t i = 0; i < 2 * (size_t)SAMPLES; i++) {
        tow_registration *registration = NULL;
        must(i % 2 || tow_cache_flush(agent) == TOW_OK);
        uint64_t start = tow_now();
        must(tow_domain_register(domain, bytes, size, TOW_REGISTER_CACHED, &registration) ==
             TOW_OK);
        must(tow_domain_deregister(registration, NULL) == TOW_OK);
        ns[i % 2][i / 2] = tow_now() - start;
    }
    must(tow_cache_query(agent, &after) == TOW_OK && after.hits - before.hits == SAMPLES);
    uint64_t miss = median_of(ns[0], SAMPLES), hit = median_of(ns[1], SAMPLES);
    printf("%-6s %6zu KiB   miss %8lu ns   hit %5lu ns   ratio %6.1f\n", name, size / TOW_KIB, miss,
           hit, (double)miss / (double)hit);
    tow_domain_close(domain);
    munmap(bytes, size);
}

int main(void)
{
    tow_agent *agent = NULL;
    tow_domain_info domain;
    must(tow_agent_create("bench", NULL, &agent) == TOW_OK);
    for (size_t i = 0; tow_agent_domain(agent, i, &domain) == TOW_OK; i++) {
        for (size_t size = 16 * TOW_KIB; size <= 4 * TOW_MIB; size *= 16) {
            if (domain.operations & TOW_DOMAIN_PIN)
                measure(agent, domain.name, size);
        }
    }
    return tow_agent_destroy(agent) != TOW_OK;
}
