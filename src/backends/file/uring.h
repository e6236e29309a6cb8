/* Serves a queue's ring lane from one thread, which owns every request that the kernel has. */
#ifndef TOW_BACKENDS_FILE_URING_H
#define TOW_BACKENDS_FILE_URING_H

#include "backends/file/queue.h"

struct tow_uring;

/* Under the queue's lock. Fails with the reason if the kernel refuses io_uring. */
tow_status tow_uring_start(struct tow_file_queue *queue, unsigned depth, struct tow_uring **uring);

/* Once the queue has no op. */
void tow_uring_stop(struct tow_uring *uring);

#endif
