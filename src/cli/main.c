#include "cli/commands.h"

#include "towline/towline.h"

#include <stdio.h>
#include <string.h>

static const char usage[] =
    "usage: tow COMMAND\n"
    "\n"
    "  info      list the routes, memory kinds and domains, and why any is off\n"
    "  check     test this host, or the path to another (see tow check --help)\n"
    "  top       show this user's running agents, their peers, routes and rates\n"
    "  bench     measure transfers (see tow bench --help)\n"
    "  load      load a safetensors checkpoint and time it (see tow load --help)\n"
    "  version   print the version\n";

int main(int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "info") == 0)
        return command_info(argc - 1, argv + 1);
    if (strcmp(command, "check") == 0)
        return command_check(argc - 1, argv + 1);
    if (strcmp(command, "top") == 0)
        return command_top(argc - 1, argv + 1);
    if (strcmp(command, "bench") == 0)
        return command_bench(argc - 1, argv + 1);
    if (strcmp(command, "load") == 0)
        return command_load(argc - 1, argv + 1);
    if (strcmp(command, "version") == 0 || strcmp(command, "--version") == 0)
        return printf("towline %s\n", tow_version()) < 0;
    if (strcmp(command, "help") == 0 || strcmp(command, "--help") == 0 ||
        strcmp(command, "-h") == 0)
        return fputs(usage, stdout) < 0;
    if (*command)
        fprintf(stderr, "tow: there is no command \"%s\"\n", command);
    fputs(usage, stderr);
    return EXIT_USAGE;
}
