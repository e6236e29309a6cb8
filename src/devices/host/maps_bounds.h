/* Finds where a mapping starts and ends, in a time that does not depend on how many there are.
 *
 * mremap() is asked to grow a range in place, so far that it never can. It answers EFAULT if the
 * range is not within one mapping, and ENOMEM if it is. Nothing changes either way. */
#pragma once

#include "towline/types.h"

struct tow_extent {
    uint64_t start, end;
};

/* Whether these whole pages lie in one mapping that can grow. It takes one system call. */
bool tow_extent_holds(struct tow_extent bounds);

/* Gives the bounds that were last found around `address`, and says whether there are any. They may
 * be out of date, so they only serve as a guess. */
bool tow_extent_recall(uint64_t address, struct tow_extent *bounds);

/* Corrects a guess, which is whole pages around `address`. That takes three system calls if the
 * guess is right. It fails where nothing is mapped, and for a mapping that cannot grow: a device's,
 * huge pages and the main thread's stack. */
bool tow_extent_find(uint64_t address, struct tow_extent *bounds);
