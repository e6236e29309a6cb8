#pragma once

enum {
    EXIT_USAGE = 2
};

/* Each takes the arguments from its own name on, and returns the exit status. */
int command_info(int argc, char **argv);
int command_check(int argc, char **argv);
int command_top(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_load(int argc, char **argv);
