#pragma once

#include <stdbool.h>

/* Makes a system call fail with `error` in every thread of this process and its children, for
 * good, as a container's filter would. */
void refuse_system_call(int number, int error);

/* For io_uring_setup and userfaultfd. If the call is refused, this prints that. */
bool system_call_allowed(int number, const char *name);
