/* Takes datagrams. It puts each circuit's numbered ones in order, and joins them into messages. */
#pragma once

#include "backends/fabric/circuit.h"

/* Gives the worker its buffers for receiving. */
tow_status tow_fabric_receiver_open(struct tow_fabric_worker *worker);

/* Posts the buffers that are `unposted`, as far as the provider takes them. */
void tow_fabric_receiver_refill(struct tow_fabric_worker *worker);

/* Takes one datagram, whose bytes are untrusted. */
void tow_fabric_receive(struct tow_fabric_worker *worker, struct tow_reader datagram);
