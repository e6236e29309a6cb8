/* usage: conformance ROUTE [PATTERN] */
#include "conformance/suite.h"

#include <stdio.h>

static const struct {
    const char *name;
    unsigned traits;
} routes[] = {
    {"self", ANY},
    {"map", TWO_PROCESSES | DIRECT},
    {"ring", TWO_PROCESSES | OWNER_CHECKS},
    {"cma", TWO_PROCESSES | DIRECT},
    {"tcp", TWO_PROCESSES | OWNER_CHECKS},
    {"auto", TWO_PROCESSES},
};

static int run_suite(unsigned traits)
{
    const struct suite_case *groups[] = {transfer_cases, model_cases, region_cases, promise_cases};
    struct CMUnitTest tests[128];
    size_t count = 0;
    for (size_t i = 0; i < sizeof(groups) / sizeof(groups[0]); i++) {
        for (const struct suite_case *one = groups[i]; one->test.name; one++) {
            if ((one->needs & traits) == one->needs)
                tests[count++] = one->test;
        }
    }
    return _cmocka_run_group_tests(pair_routes, tests, count, NULL, NULL);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    for (size_t i = 0; argc > 1 && i < sizeof(routes) / sizeof(routes[0]); i++) {
        pair_routes = routes[i].name;
        if (strcmp(argv[1], pair_routes) == 0)
            return run_suite(routes[i].traits) != 0;
    }
    fprintf(stderr, "usage: conformance self|map|ring|cma|tcp|auto [PATTERN]\n");
    return 2;
}
