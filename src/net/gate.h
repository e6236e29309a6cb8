/* OpenSSL frees its state when the process exits, though the workers may still be running. So they
 * use it, and libcurl, only inside this gate, which closes first. */
#ifndef TOW_NET_GATE_H
#define TOW_NET_GATE_H

#include <stdbool.h>

void tow_gate_prepare(void);

/* Each entry needs a leave, even one that returns false because the gate has closed. Nothing may
 * wait for the network between the two. */
bool tow_gate_enter(void);
void tow_gate_leave(void);

#endif
