#include "cli/commands.h"

#include "base/util.h"
#include "net/topology.h"
#include "spi/device.h"
#include "towline/towline.h"

static void print_bits(unsigned bits, const char *const *names, size_t count)
{
    for (size_t i = 0, printed = 0; i < count; i++) {
        if (bits >> i & 1)
            printf("%s%s", printed++ ? ", " : "", names[i]);
    }
}

static void print_domains(tow_agent *agent, unsigned usable_types)
{
    static const char *const operations[] = {"allocate", "advise",     "register", "pin",
                                             "keys",     "invalidate", "sockaddr", "detect"};
    const char *const types[] = {tow_memory_name(TOW_MEM_HOST), tow_memory_name(TOW_MEM_CUDA)};
    printf("\nMemory domains\n");
    tow_domain_info domain;
    for (size_t i = 0; tow_agent_domain(agent, i, &domain) == TOW_OK; i++) {
        printf("  %-9s %-4s %s\n", domain.name, domain.usable ? "on" : "off",
               domain.usable ? domain.summary : domain.reason);
        if (!domain.usable)
            continue;
        printf("%17s", "");
        print_bits(domain.operations, operations, TOW_COUNT(operations));
        printf("; for ");
        print_bits(domain.types & usable_types, types, TOW_COUNT(types));
        printf(" memory\n");
    }
    tow_cache_stats cache = {.size = sizeof(cache)};
    if (tow_cache_query(agent, &cache) == TOW_OK)
        printf("\nRegistration cache\n  keeps memory from tow_alloc and GPUs%s\n",
               cache.watching ? ", and any private memory, which userfaultfd watches"
                              : " only, since userfaultfd is refused");
}

static void print_topology(void)
{
    char summary[128];
    bool is_known = tow_topology_describe(summary, sizeof(summary)) == TOW_OK;
    printf("\nWhich NICs, GPUs and memory are close\n  %-9s %-4s %s\n", "hwloc",
           is_known ? "on" : "off", is_known ? summary : tow_last_error());
}

/* Whether cuFile works shows only once it is opened, which takes a context. An allocation brings
 * that of GPU 0. The route's line has the outcome. */
static void try_cufile(tow_agent *agent)
{
    struct tow_facts facts;
    struct tow_visit visit;
    void *byte = NULL;
    tow_gpu()->alloc(&(struct tow_wish){.size = 1, .method = TOW_ALLOC_DEVICE}, &byte);
    bool entered = byte && tow_gpu()->detect(NULL, (uintptr_t)byte, 1, &facts) == TOW_OK &&
                   tow_gpu()->enter(facts.context, &visit) == TOW_OK;
    tow_storage_configure(agent, "cufile", NULL);
    if (entered)
        tow_gpu()->leave(&visit);
    if (byte)
        tow_gpu()->free(byte);
}

int command_info(int argc, char **argv)
{
    if (argc > 1) {
        fprintf(stderr, "usage: tow info\n");
        return EXIT_USAGE;
    }
    tow_agent *agent;
    if (tow_agent_create("tow-info", NULL, &agent) != TOW_OK) {
        fprintf(stderr, "tow: %s\n", tow_last_error());
        return 1;
    }
    try_cufile(agent);
    printf("Towline %s\n\nRoutes\n", tow_version());
    tow_route_info route;
    for (size_t i = 0; tow_agent_route(agent, i, &route) == TOW_OK; i++)
        printf("  %-9s %-4s %s\n", route.name, route.usable ? "on" : "off",
               route.usable ? route.summary : route.reason);
    printf("\nMemory kinds\n");
    tow_memory_info kind;
    unsigned usable_types = 0;
    for (size_t i = 0; tow_memory_kind(i, &kind) == TOW_OK; i++) {
        usable_types |= (unsigned)kind.usable << kind.type;
        printf("  %-9s %-4s %s\n", tow_memory_name(kind.type), kind.usable ? "on" : "off",
               kind.detail);
    }
    print_domains(agent, usable_types);
    print_topology();
    if (*TOW_LEFT_OUT)
        printf("\nLeft out of this build\n%s", TOW_LEFT_OUT);
    tow_agent_destroy(agent);
    return 0;
}
