/* What an exporter with a directory costs: the rate of small requests with and without one, in
 * turns, and the CPU that it uses while the agent is idle. */
#include "base/util.h"
#include "median.h"
#include "towline/metrics.h"
#include "towline/towline.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TURN_NS (300 * TOW_MS)

enum {
    SAMPLES = 21
};

static char directory[] = "/tmp/towline-bench-XXXXXX";
static uint64_t *words; /* a source and a destination */

static void must(bool condition)
{
    if (!condition) {
        fprintf(stderr, "bench_exporter: %s\n", tow_last_error());
        exit(1);
    }
}

static tow_agent *load_new_peer(tow_agent *agent, const char *name)
{
    tow_agent *peer = NULL;
    tow_bytes blob = {0};
    must(tow_agent_create(name, (tow_setting[]){{"routes", "map,ring"}, {0}}, &peer) == TOW_OK &&
         tow_register(peer, words, sizeof(*words), 0) == TOW_OK &&
         tow_metadata_export(peer, &blob) == TOW_OK &&
         tow_peer_load(agent, blob.data, blob.size, NULL) == TOW_OK);
    tow_bytes_free(&blob);
    return peer;
}

static tow_exporter *start_exporter(tow_agent *agent)
{
    tow_exporter *exporter = NULL;
    const tow_setting settings[] = {
        {"metrics_listen", "127.0.0.1:0"}, {"metrics_dir", directory}, {"nixl_metrics", "*"}, {0}};
    must(tow_exporter_create(agent, settings, &exporter) == TOW_OK);
    return exporter;
}

/* Each request is made by the peer's name, so it takes every lock that a snapshot does. */
static uint64_t requests_in_a_turn(tow_agent *agent, tow_list *const *lists)
{
    uint64_t count = 0;
    for (uint64_t end = tow_now() + TURN_NS; tow_now() < end; count++) {
        tow_request *request = NULL;
        words[0]++;
        must(tow_request_create(agent, TOW_READ, lists[1], "target", lists[0], 0, &request) ==
                 TOW_OK &&
             tow_request_post(request) >= 0 && tow_request_wait(request, -1) == TOW_OK &&
             words[1] == words[0]);
        tow_request_release(request);
    }
    return count;
}

static double idle_percent(tow_agent *agent)
{
    tow_exporter *exporter = start_exporter(agent);
    clock_t before = clock();
    sleep(3);
    double percent = 100.0 * (double)(clock() - before) / CLOCKS_PER_SEC / 3;
    tow_exporter_destroy(exporter);
    return percent;
}

static void measure(tow_agent *agent, tow_list *const *lists, unsigned peers)
{
    uint64_t counts[2][SAMPLES];
    for (size_t i = 0; i < 2 * (size_t)SAMPLES; i++) {
        tow_exporter *exporter = i % 2 ? start_exporter(agent) : NULL;
        counts[i % 2][i / 2] = requests_in_a_turn(agent, lists);
        tow_exporter_destroy(exporter);
    }
    uint64_t without = median_of(counts[0], SAMPLES), with = median_of(counts[1], SAMPLES);
    printf("%4u peers   %lu ns a request   rate with the exporter %.3f   idle %.2f%% of a core\n",
           peers, TURN_NS / without, (double)with / (double)without, idle_percent(agent));
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *where)
{
    return remove(path);
}

int main(void)
{
    tow_agent *agent = NULL;
    tow_list *lists[2] = {NULL};
    must(mkdtemp(directory) && tow_alloc(2 * sizeof(*words), (void **)&words) == TOW_OK &&
         tow_agent_create("bench", NULL, &agent) == TOW_OK &&
         tow_register(agent, words + 1, sizeof(*words), 0) == TOW_OK);
    for (size_t i = 0; i < 2; i++)
        must(tow_list_create(TOW_MEM_HOST, &lists[i]) == TOW_OK &&
             tow_list_add(lists[i], (uint64_t)(words + i), sizeof(*words), 0) == TOW_OK);
    tow_agent *target = load_new_peer(agent, "target");
    measure(agent, lists, 1);
    for (unsigned i = 1; i < 1000; i++) {
        char name[16];
        snprintf(name, sizeof(name), "peer %u", i);
        must(tow_agent_destroy(load_new_peer(agent, name)) == TOW_OK);
    }
    measure(agent, lists, 1000);
    must(tow_agent_destroy(agent) == TOW_OK && tow_agent_destroy(target) == TOW_OK);
    return nftw(directory, remove_entry, 2, FTW_DEPTH | FTW_PHYS) != 0;
}
