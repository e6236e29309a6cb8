/* usage: conformance ROUTE[=MODEL][:LOCAL:REMOTE] [PATTERN]
 * A route that is not listed below names one that is as its MODEL, and gets the same cases.
 * The two pools are host, gpu, managed, virtual or pooled (stream-ordered) memory. Storage takes
 * the first alone. */
#include "conformance/suite.h"

#include "support/gpu.h"
#include "support/seccomp.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
    const char *name;
    unsigned traits;
    const struct store *store;
    const char *alias;
    const char *chosen; /* the route that "auto" must come to */
} routes[] = {
    {"self", MEMORY | IN_PLACE},
    {"map", MEMORY | IN_PLACE | TWO_PROCESSES | DIRECT},
    {"cuda_ipc", MEMORY | IN_PLACE | TWO_PROCESSES | DIRECT},
    {"nvlink", MEMORY | IN_PLACE | TWO_PROCESSES | DIRECT | ANSWERS | CHECKS_RANGES},
    {"ring", MEMORY | IN_PLACE | TWO_PROCESSES | OWNER_CHECKS | ANSWERS | CHECKS_RANGES},
    {"cma", MEMORY | IN_PLACE | TWO_PROCESSES | DIRECT},
    {"tcp", MEMORY | IN_PLACE | TWO_PROCESSES | OWNER_CHECKS | ANSWERS | CHECKS_RANGES},
    {"ucx", MEMORY | IN_PLACE | TWO_PROCESSES | DIRECT | ANSWERS | CHECKS_RANGES},
    {"ucx-rma", MEMORY | IN_PLACE | TWO_PROCESSES | DIRECT | IMITATED, .alias = "ucx"},
    {"fabric", MEMORY | IN_PLACE | TWO_PROCESSES | ANSWERS},
    {"fabric-efa", MEMORY | IN_PLACE | TWO_PROCESSES | ANSWERS | POLLS, .alias = "fabric"},
    {"fabric-verbs", MEMORY | IN_PLACE | TWO_PROCESSES, .alias = "fabric"},
    {"rdma", MEMORY | IN_PLACE | TWO_PROCESSES | DIRECT, .chosen = "ucx"},
    {"auto", MEMORY | IN_PLACE | TWO_PROCESSES},
    {"file", STORAGE | IN_PLACE, &file_store},
    {"file-direct", STORAGE | IN_PLACE, &direct_store},
    {"cufile", STORAGE | IN_PLACE, &cufile_store},
    {"loop", STORAGE | IN_PLACE, &loop_store},
    {"s3", STORAGE, &s3_store},
    {"s3-garage", STORAGE, &garage_store},
    {"azure", STORAGE, &azure_store},
};

const char *expected_route;
unsigned route_traits;

static bool suits(const struct suite_case *one, unsigned traits)
{
    return (one->needs & traits) == one->needs && !(one->unless & traits);
}

static bool suits_any_route(const struct suite_case *one)
{
    for (size_t i = 0; i < TOW_COUNT(routes); i++) {
        if (suits(one, routes[i].traits | HOST | BOTH_WAYS) || suits(one, routes[i].traits))
            return true;
    }
    return false;
}

/* A case that no route runs is a failure, and so is a pattern that selects no case. */
static int run_suite(const char *pattern)
{
    const struct suite_case *groups[] = {transfer_cases, model_cases, region_cases,
                                         promise_cases,  peer_cases,  storage_cases,
                                         progress_cases};
    struct CMUnitTest tests[160];
    size_t count = 0;
    for (size_t i = 0; i < TOW_COUNT(groups); i++) {
        for (const struct suite_case *one = groups[i]; one->test.name; one++) {
            if (!suits_any_route(one) || count == TOW_COUNT(tests)) {
                fprintf(stderr, "The case %s would never run.\n", one->test.name);
                return 1;
            }
            if (suits(one, route_traits) && fnmatch(pattern, one->test.name, 0) == 0)
                tests[count++] = one->test;
        }
    }
    if (!count)
        fprintf(stderr, "No case of this route matches %s.\n", pattern);
    return !count || _cmocka_run_group_tests(pair_routes, tests, count, NULL, NULL) != 0;
}

/* Between hosts without RDMA, "auto" must come to tcp and do all that tcp does. */
static void expect_tcp_between_hosts(void)
{
    if (strcmp(expected_route, "auto") != 0 || !getenv("TOWLINE_TEST_NETNS") ||
        access("/dev/infiniband", F_OK) == 0)
        return;
    expected_route = "tcp";
    route_traits |= OWNER_CHECKS | ANSWERS | CHECKS_RANGES;
}

/* On ucx, frames carry only host memory. The target still checks what it stages. */
static void expect_accesses_for_gpu_memory(void)
{
    if (strcmp(pair_routes, "ucx") != 0 || !(pair_memory[0] || pair_memory[1]))
        return;
    route_traits |= IMITATED;
    if (!pair_memory[1])
        route_traits &= ~(unsigned)(ANSWERS | CHECKS_RANGES);
}

static bool choose_pools(char *name)
{
    static const char *const kinds[] = {[PRIVATE] = "host",
                                        [DEVICE] = "gpu",
                                        [MANAGED] = "managed",
                                        [VIRTUAL] = "virtual",
                                        [POOLED] = "pooled"};
    strsep(&name, ":");
    for (size_t side = 0; side < 2 && name; side++) {
        const char *wanted = strsep(&name, ":");
        enum remote_memory *memory = &pair_memory[side];
        while (!kinds[*memory] || strcmp(kinds[*memory], wanted) != 0) {
            if (++*memory > POOLED)
                return false;
        }
    }
    return true;
}

int main(int argc, char **argv)
{
    reset_signals();
    remote_main(argc, argv);
    if (argc > 1 && !choose_pools(argv[1]))
        argc = 1;
    if (argc > 1 && (pair_memory[0] || pair_memory[1]) && !gpu_present())
        return 77;
    const char *engine = getenv("TOW_FILE_ENGINE");
    if (engine && strcmp(engine, "uring") == 0 &&
        !system_call_allowed(SYS_io_uring_setup, "io_uring"))
        return 77;
    char *model = argc > 1 ? argv[1] : NULL, *name = strsep(&model, "=");
    for (size_t i = 0; name && i < TOW_COUNT(routes); i++) {
        if (strcmp(model ? model : name, routes[i].name) != 0)
            continue;
        store = routes[i].store;
        pair_routes = store              ? "self"
                      : routes[i].chosen ? "auto"
                      : routes[i].alias  ? routes[i].alias
                                         : name;
        if (routes[i].traits & IMITATED)
            setenv("TOW_UCX_METHOD", "rma", 1);
        expected_route = store ? store->route : routes[i].chosen ? routes[i].chosen : pair_routes;
        if (store != &cufile_store)
            setenv("TOW_CUFILE", "off", 1);
        if (store && store->possible && !store->possible())
            return 77;
        route_traits = routes[i].traits | (pair_memory[0] ? 0 : HOST) |
                       (pair_memory[0] && strcmp(pair_routes, "map") == 0 ? 0 : BOTH_WAYS);
        if (strcmp(pair_routes, "cuda_ipc") == 0 && pair_memory[1] == VIRTUAL)
            route_traits |= ANSWERS | CHECKS_RANGES; /* the owner lends each slice */
        expect_tcp_between_hosts();
        expect_accesses_for_gpu_memory();
        return run_suite(argc > 2 ? argv[2] : "*");
    }
    fprintf(stderr, "usage: conformance ROUTE[=MODEL][:LOCAL:REMOTE] [PATTERN]\nroutes:");
    for (size_t i = 0; i < sizeof(routes) / sizeof(routes[0]); i++)
        fprintf(stderr, " %s", routes[i].name);
    fprintf(stderr, "\n");
    return 2;
}
