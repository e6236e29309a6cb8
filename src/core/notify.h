/* Sending and taking notifications. Of those sent alone, each peer has one batch under way at a
 * time, which keeps them in order and lets a burst travel together. */
#ifndef TOW_CORE_NOTIFY_H
#define TOW_CORE_NOTIFY_H

#include "core/peer.h"

/* Appends one notification to a batch. */
tow_status tow_batch_add(struct tow_writer *batch, const void *data, size_t size);

/* Whether every outbox emptied before `deadline`. */
bool tow_outboxes_wait(struct tow_agent *agent, uint64_t deadline);

#endif
