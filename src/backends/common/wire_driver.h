/* What the files of a wire client share. */
#ifndef TOW_BACKENDS_COMMON_WIRE_DRIVER_H
#define TOW_BACKENDS_COMMON_WIRE_DRIVER_H

#include "backends/common/lane.h"
#include "backends/common/wire_client.h"

/* Runs one lane. */
struct tow_driver {
    struct tow_task task;
    struct tow_wire_client *client;
    _Atomic uint64_t moved_at; /* when its oldest slice began or last advanced */
    _Atomic uint64_t heard_at; /* when the peer last showed that it advanced */
    atomic_bool in_flight;

    pthread_mutex_t lock;
    struct tow_dialer *dialer;
    struct tow_lane *lane;
    bool starved;  /* its last look found nothing to receive */
    bool given_up; /* a further lane that could not be dialled; the others carry on */
};

static inline void tow_driver_hear(struct tow_driver *driver, uint64_t now)
{
    tow_poke(&driver->moved_at, now);
    tow_poke(&driver->heard_at, now);
}

/* Drops the client's connections and makes new ones, on which the slices that were under way are
 * sent again. No op fails. */
void tow_wire_client_reconnect(struct tow_wire_client *client);

#endif
