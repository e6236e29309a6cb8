/* Serves a queue's ring class from one thread, which owns every request that the kernel has. */
#ifndef TOW_BACKENDS_FILE_URING_H
#define TOW_BACKENDS_FILE_URING_H

#include "backends/file/dispatcher.h"

struct tow_uring;

/* Under the queue's lock. Fails with the reason if the kernel refuses io_uring. */
tow_status tow_uring_start(struct tow_dispatcher *dispatcher, unsigned depth);

/* As in struct tow_domain_ops. The kernel then need not look up the pages for each I/O. */
tow_status tow_uring_pin(struct tow_uring *uring, const struct tow_region *region, void **pin);
void tow_uring_unpin(struct tow_uring *uring, void *pin);

/* Once the queue has no op. */
void tow_uring_stop(struct tow_uring *uring);

#endif
