/* Takes datagrams. It puts each circuit's numbered ones in order, and joins them into messages. */
#pragma once

#include "backends/fabric/circuit.h"

/* Adds a mailbox to the worker's, as the last. */
tow_status tow_fabric_receiver_open(struct tow_fabric_worker *worker);

/* Takes one datagram, whose bytes are untrusted. */
void tow_fabric_receive(struct tow_fabric_mailbox *mailbox, struct tow_reader datagram);
