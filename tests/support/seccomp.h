#ifndef TESTS_SUPPORT_SECCOMP_H
#define TESTS_SUPPORT_SECCOMP_H

/* Makes a system call fail with `error` in every thread of this process and its children, for
 * good, as a container's filter would. */
void refuse_system_call(int number, int error);

#endif
