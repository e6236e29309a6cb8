/* Turns a circuit's parcels, and what else it owes its peer, into datagrams. */
#pragma once

#include "backends/fabric/circuit.h"

/* Sends as much as the peer's window and the provider take. Returns whether it has sent anything.
 * If the circuit's `next` is left, this must be called again by the worker's `due`. */
bool tow_fabric_send_owed(struct tow_fabric_circuit *circuit);

/* Whether the circuit has anything left to send. */
bool tow_fabric_owes(const struct tow_fabric_circuit *circuit);
