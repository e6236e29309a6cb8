/* The initiator's end of the wire: a carrier that spreads its ops' slices over a few lanes, dials
 * them on demand, and starts afresh after any of them breaks. */
#ifndef TOW_BACKENDS_COMMON_WIRE_CLIENT_H
#define TOW_BACKENDS_COMMON_WIRE_CLIENT_H

#include "backends/common/dialer.h"
#include "backends/common/stream.h"
#include "backends/common/wire_minder.h"

#include <pthread.h>

struct tow_wire_client {
    struct tow_carrier carrier;
    const struct tow_host *host;
    const struct tow_stream_kind *kind;
    struct tow_target *target;
    /* Optional. Reads a slice without the target's help, and says whether that worked. */
    bool (*fetch)(struct tow_wire_client *client, const struct tow_op *op,
                  const struct tow_slice *slice);
    struct tow_driver *drivers;
    unsigned driver_count;
    atomic_uint interrupts; /* threads that are waiting to lock every driver */
    atomic_bool has_queue, has_ops, unsettled;
    struct tow_minder minder; /* runs only for a target with an address book */

    pthread_mutex_t lock; /* taken after any driver's */
    struct tow_chain queue;
    size_t op_count; /* queued or under way */
    _Atomic uint64_t generation;
    size_t abandoned_writes;
    struct tow_fault broken; /* until the next reset */
};

/* A client must be destroyed even if this fails. `target` outlives it. */
tow_status tow_wire_client_init(struct tow_wire_client *client, const struct tow_host *host,
                                struct tow_ref *owner, const struct tow_stream_kind *kind,
                                struct tow_target *target, unsigned lanes);
/* The target has new addresses, so any dialling goes on with them now. */
void tow_wire_client_nudge(struct tow_wire_client *client);
void tow_wire_client_disconnect(struct tow_wire_client *client);
void tow_wire_client_destroy(struct tow_wire_client *client);

#endif
