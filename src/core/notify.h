/* Sending and taking notifications. Of those sent alone, each peer has one batch under way at a
 * time, which keeps them in order and lets a burst travel together. */
#ifndef TOW_CORE_NOTIFY_H
#define TOW_CORE_NOTIFY_H

#include "core/peer.h"

/* Appends one notification to a batch. */
tow_status tow_batch_add(struct tow_writer *batch, const void *data, size_t size);

/* Under the peer's lock. The carrier of its notifications, or NULL. */
struct tow_carrier *tow_messenger_of(const struct tow_peer *peer);

/* Under the peer's lock. Whether a batch that never left can go by another route. */
bool tow_messenger_reroute(struct tow_peer *peer, const struct tow_job *job);

/* Whether every outbox emptied before `deadline`. */
bool tow_outboxes_wait(struct tow_agent *agent, uint64_t deadline);

#endif
