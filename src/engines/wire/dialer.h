/* Reaches a target. It tries the target's addresses in order, starting the next when one fails or
 * is slow, and keeps the first connection on which the target proves itself. While the network may
 * be at fault it goes round again; a refusal by the target's host ends it. */
#ifndef TOW_ENGINES_WIRE_DIALER_H
#define TOW_ENGINES_WIRE_DIALER_H

#include "engines/wire/address_book.h"
#include "engines/wire/handshake.h"
#include "net/net.h"

struct tow_target {
    uint64_t incarnation;
    uint8_t secret[TOW_SECRET_SIZE];
    /* For the hello of a connection that stays on this host, and of one that leaves it. */
    uint64_t protection_near, protection_far;
    int socket_type;
    struct tow_addresses addresses; /* of a Unix socket */
    struct tow_address_book *book;  /* takes their place for TCP */
    bool is_elsewhere;              /* it is known not to share this network namespace */
    /* Optional. Takes the place of tow_dial(), and like it leaves a failure's cause in errno. */
    tow_status (*dial)(const struct tow_target *target, const struct tow_address *address, int *fd);
};

void tow_target_init(struct tow_target *target, const struct tow_identity *peer, int socket_type);

struct tow_dialer;

/* `host` and `target` outlive the dialer. */
tow_status tow_dialer_create(const struct tow_services *services, struct tow_target *target,
                             enum tow_purpose purpose, uint64_t generation,
                             struct tow_dialer **dialer);

/* Before the first step: the connection is for the wire client's lane of this number. */
void tow_dialer_set_lane(struct tow_dialer *dialer, size_t number);

/* TOW_PENDING has arranged to wake the task, using its timer. TOW_OK hands over a socket.
 * TOW_ERR_NO_MEMORY means that this process or the target's is short of descriptors or memory.
 * TOW_ERR_TIMEOUT comes after twice the agent's timeout, so that of an op which waits comes first.
 */
tow_status tow_dialer_step(struct tow_dialer *dialer, struct tow_task *task, int *fd);

/* After TOW_OK: the hello that was sent on the socket. */
const struct tow_hello *tow_dialer_hello(const struct tow_dialer *dialer);

/* Why it has not got through so far, or "" if it has only met silence. */
const char *tow_dialer_trouble(const struct tow_dialer *dialer);

/* Frees `*dialer`, if any, and clears it. `task` is NULL in its owner's destructor. */
void tow_dialer_destroy(struct tow_dialer **dialer, struct tow_task *task);

#endif
