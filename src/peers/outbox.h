/* Notifications that are sent alone, without a request. Each peer has one batch of them under way
 * at a time, which keeps them in order and lets a burst travel together. */
#pragma once

#include "peers/peer.h"

/* Appends one notification to a batch. */
tow_status tow_batch_add(struct tow_writer *batch, const void *data, size_t size);

/* Under the peer's lock. The carrier of its notifications, or NULL. */
struct tow_carrier *tow_messenger_of(const struct tow_peer *peer);

/* Under the peer's lock. Whether a batch that never left can go by another route. */
bool tow_messenger_reroute(struct tow_peer *peer, const struct tow_job *job);

/* Queues one notification for another agent. */
tow_status tow_outbox_add(struct tow_peer *peer, const void *data, size_t size);

/* Puts one notification straight into the agent's own inbox. */
tow_status tow_notify_self(struct tow_services *services, const void *data, size_t size);

/* Whether every outbox emptied before `deadline`. */
bool tow_outboxes_wait(struct tow_peers_shared *shared, uint64_t deadline);

/* If notifications have been lost since the last call, gives the first loss and its peer's name. */
void tow_outboxes_take_loss(struct tow_peers_shared *shared, struct tow_fault *loss, char *name);

/* A caller has been told of the peer's loss, so the next notification to it is not refused. */
void tow_outbox_forget_loss(struct tow_peer *peer);
