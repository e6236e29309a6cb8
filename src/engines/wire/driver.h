/* A driver is the task that dials and runs one lane of a wire client. This header is private to
 * client.c, minder.c and driver.c. */
#pragma once

#include "engines/wire/client.h"
#include "engines/wire/lane.h"

/* The atomic fields may be read without the lock. */
struct tow_driver {
    struct tow_task task;
    struct tow_wire_client *client;
    _Atomic uint64_t moved_at; /* when its oldest slice began or last advanced */
    _Atomic uint64_t heard_at; /* when the peer last showed that it advanced */
    atomic_bool in_flight;
    atomic_bool has_bulk; /* as tow_lane_has_bulk() */

    pthread_mutex_t lock;
    struct tow_dialer *dialer;
    struct tow_lane *lane;
    unsigned answered_at_once; /* ops that have ended inside submit() */
    bool starved;              /* the last step found nothing to receive */
    bool given_up; /* dialling failed, and as this is not lane 0 the others carry on without it */
};

/* Under the driver's lock. Whether it has a lane with a stream. */
static inline bool tow_driver_is_connected(const struct tow_driver *driver)
{
    return driver->lane && tow_lane_is_connected(driver->lane);
}

/* Notes that the peer has made progress on this lane. */
static inline void tow_driver_hear(struct tow_driver *driver, uint64_t now)
{
    tow_poke(&driver->moved_at, now);
    tow_poke(&driver->heard_at, now);
}

/* The one counter for generations and for batches of notifications. */
uint64_t tow_wire_next_serial(void);

/* The rest run under the driver's lock. */

/* Receives what it can, and returns as tow_lane_receive() does. An op that ends goes to `ended`. */
ssize_t tow_driver_receive(struct tow_driver *driver, struct tow_chain *ended);

/* Starts a slice if the lane has room, and sends. If `ended` is NULL it fetches none, so no op
 * ends. */
ssize_t tow_driver_send(struct tow_driver *driver, struct tow_chain *ended);

/* Goes on connecting the lane, if it is needed. TOW_OK means that it is connected. */
tow_status tow_driver_dial(struct tow_driver *driver);

/* The ranks of the waiting ops that this lane is to serve. If it leaves some to the express lane,
 * it wakes that. */
unsigned tow_driver_work(struct tow_driver *driver);

/* Whether a driver that has no lane is to dial one. The express lane is dialled ahead of need,
 * since its handshake would wait behind the bytes that it is meant to pass. */
bool tow_driver_is_needed(struct tow_driver *driver);
