/* The page monitor learns from userfaultfd when private memory loses its pages. A mapping can
 * belong to only one userfaultfd, so the process has one monitor, which lasts until it exits. */
#pragma once

#include "base/loop.h"

struct tow_monitor_reader {
    struct tow_chain node;
    struct tow_task *task; /* woken when there is news */
    uint64_t seen;
};

/* Starts the monitor if need be, and adds a reader. False if the kernel refuses. */
bool tow_monitor_join(struct tow_monitor_reader *reader, struct tow_task *task);
void tow_monitor_leave(struct tow_monitor_reader *reader);

/* Monitors a range. It must be whole mappings, since splitting one would make a later mremap() of
 * it fail. */
bool tow_monitor_add(uint64_t start, uint64_t length);

/* Calls `lost` for each range that has lost its pages since the last call, and perhaps for more.
 * With `thorough` it first waits for any unmapping that is under way, so that none is missed. */
void tow_monitor_read(struct tow_monitor_reader *reader, bool thorough,
                      void (*lost)(void *, uint64_t, uint64_t), void *arg);

/* The kernel announces a discard before it happens and never says when it has. Until this is
 * false, pages that the caller did not name may be about to go. */
bool tow_monitor_discarding(void);
