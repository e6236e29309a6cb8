/* Learns from userfaultfd when private memory loses its pages. A mapping can belong to only one
 * userfaultfd, so there is one watch for the process, and it lasts as long as that does. */
#ifndef TOW_MEMORY_PAGE_MONITOR_H
#define TOW_MEMORY_PAGE_MONITOR_H

#include "base/loop.h"

struct tow_monitor_reader {
    struct tow_chain node;
    struct tow_task *task; /* woken when there is news */
    uint64_t seen;
};

/* Starts the watch if need be. False if the kernel refuses. */
bool tow_monitor_join(struct tow_monitor_reader *watcher, struct tow_task *task);
void tow_monitor_leave(struct tow_monitor_reader *watcher);

/* Takes whole mappings, since splitting one would make a later mremap of it fail. */
bool tow_monitor_add(uint64_t start, uint64_t length);

/* Reports each range that has lost its pages since the last call, or more. If it is `thorough`,
 * memory that was mapped before this call is then known for what it is. */
void tow_monitor_read(struct tow_monitor_reader *watcher, bool thorough,
                      void (*lost)(void *, uint64_t, uint64_t), void *arg);

/* The kernel announces a discard before it happens and never says when it has. Until this is
 * false, pages that the caller did not name may be about to go. */
bool tow_monitor_discarding(void);

#endif
