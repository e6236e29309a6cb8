/* Runs a few system calls on a short-lived thread that has a table of descriptors of its own. What
 * that thread opens or closes takes no room in the process's table, and leaves its locks alone. */
#pragma once

/* Marks a function that runs on such a thread. The C library and the sanitisers do not know of the
 * thread, so the function must call nothing but syscall(). It may read errno. */
#define TOW_RUNS_ASIDE __attribute__((no_sanitize("address", "thread", "undefined")))

/* Blocks until `run` has returned. The thread's table has copies of at least the process's
 * descriptors below `inherited`. Returns 0, or the errno with which the thread could not start. */
int tow_run_aside(unsigned inherited, void (*run)(void *arg), void *arg);
