/* An initiator's puts, gets and flushes. A put completes only when its bytes have landed, so a
 * flush has only to wait for the accesses before it. */
#pragma once

#include "backends/fabric/circuit.h"

/* The driver's access() and flush(). They issue nothing before the circuit is next tended. */
void tow_fabric_access(struct tow_rma_worker *worker, void *ep, const struct tow_rma_access *access,
                       void *token);
void tow_fabric_flush(struct tow_rma_worker *worker, void *ep, void *token);

/* Issues as many of the circuit's accesses as the provider takes, and returns whether there were
 * any. If some are left `waiting` that could go, this must be called again by the worker's `due`.
 */
bool tow_fabric_accesses_issue(struct tow_fabric_circuit *circuit);

/* Takes the target's STATUS, which answers the PING with this number. */
void tow_fabric_accesses_hear(struct tow_fabric_circuit *circuit, uint64_t ping,
                              const struct tow_fabric_status *status);

/* The circuit has been closed. Its accesses end now, or as soon as libfabric has let go of them. */
void tow_fabric_accesses_cancel(struct tow_fabric_circuit *circuit);

/* Replaces the worker's outlet if accesses that are no longer wanted do not end by themselves.
 * Returns whether it has done anything. */
bool tow_fabric_accesses_shed(struct tow_fabric_worker *worker);

/* Opens a new outlet for accesses, and closes the old one even if that fails. */
tow_status tow_fabric_outlet_replace(struct tow_fabric_worker *worker);

/* Frees a circuit's accesses, or the worker's spare ones, once the outlet is closed for good. */
void tow_fabric_accesses_discard(struct tow_chain *accesses);
