/* The initiator's end of the wire: a carrier that spreads its ops' slices over a few lanes, dials
 * them on demand, and starts afresh after any of them breaks. */
#ifndef TOW_ENGINES_WIRE_CLIENT_H
#define TOW_ENGINES_WIRE_CLIENT_H

#include "engines/wire/dialer.h"
#include "engines/wire/minder.h"
#include "engines/wire/stream.h"
#include "schedule/queue.h"

struct tow_wire_client {
    struct tow_carrier carrier;
    const struct tow_services *services;
    const struct tow_stream_kind *kind;
    struct tow_target *target;
    /* Optional. Reads a slice without the target's help, and says whether that worked. */
    bool (*fetch)(struct tow_wire_client *client, const struct tow_op *op,
                  const struct tow_slice *slice);
    struct tow_driver *drivers;
    unsigned driver_count;
    atomic_uint interrupts; /* threads that are waiting to lock every driver */

    struct tow_minder minder; /* runs only for a target with an address book */

    struct tow_queue queue;  /* its lock is taken after any driver's */
    struct tow_fault broken; /* under that lock, until the next reset */
    _Atomic uint64_t generation;
};

/* The client lives inside `owner`, and `target` outlives it. It must be destroyed even if this
 * fails. */
tow_status tow_wire_client_init(struct tow_wire_client *client, const struct tow_services *services,
                                struct tow_ref *owner, const struct tow_stream_kind *kind,
                                struct tow_target *target, unsigned lanes);
/* The target has new addresses, so any dialling goes on with them now. */
void tow_wire_client_nudge(struct tow_wire_client *client);
void tow_wire_client_disconnect(struct tow_wire_client *client);
void tow_wire_client_destroy(struct tow_wire_client *client);

#endif
