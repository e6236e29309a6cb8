#include "cli/commands.h"

#include "towline/towline.h"

#include <stdio.h>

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
    printf("Towline %s\n\nRoutes\n", tow_version());
    tow_route_info route;
    for (size_t i = 0; tow_agent_route(agent, i, &route) == TOW_OK; i++)
        printf("  %-9s %-4s %s\n", route.name, route.usable ? "on" : "off",
               route.usable ? route.summary : route.reason);
    printf("\nMemory kinds\n");
    tow_memory_info kind;
    for (size_t i = 0; tow_memory_kind(i, &kind) == TOW_OK; i++)
        printf("  %-9s %-4s %s\n", tow_memory_name(kind.type), kind.usable ? "on" : "off",
               kind.detail);
    tow_agent_destroy(agent);
    return 0;
}
