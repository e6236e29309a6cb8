/* Serves the I/O class TOW_IO_URING with rings of io_uring. Each has one thread, which owns every
 * I/O that the ring has. A ring serves one volume at a time, since even submitting an I/O can
 * block. */
#pragma once

#include "backends/file/dispatcher.h"

/* Under the queue's lock: starts the first ring, and sets the dispatcher's `uring` and
 * `call_uring`. Fails with the reason if the kernel refuses io_uring. */
tow_status tow_uring_start(struct tow_dispatcher *dispatcher, unsigned depth);

/* Serves pin() in struct tow_domain_ops. A pin saves the kernel a page lookup in each I/O. */
tow_status tow_uring_pin(struct tow_uring *uring, const struct tow_region *region, void **pin);

/* Serves unpin() in struct tow_domain_ops. */
void tow_uring_unpin(struct tow_uring *uring, void *pin);

/* Joins the threads and frees `uring`, once the queue has no op. */
void tow_uring_stop(struct tow_uring *uring);
