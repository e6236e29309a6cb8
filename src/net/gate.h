/* OpenSSL frees its state when the process exits, though the workers may still be running. So they
 * use OpenSSL and libcurl only between tow_gate_enter() and tow_gate_leave(). At exit the gate
 * closes first, and waits up to a second for the threads that are inside. */
#pragma once

#include <stdbool.h>

/* Arranges for the gate to close at exit. Call it before the first entry; repeats do nothing. */
void tow_gate_prepare(void);

/* Has OpenSSL load what a handshake needs. That takes over a millisecond, once in a process, and
 * would otherwise hold up the first request at each end in turn. */
void tow_gate_warm_up(void);

/* Returns false if the gate has closed. Nothing may wait for the network inside the gate. */
bool tow_gate_enter(void);

/* Must follow every tow_gate_enter(), even one that returned false. */
void tow_gate_leave(void);
