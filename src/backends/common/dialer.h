/* The initiator's half of the handshake. It tries a target's addresses in order, starting the next
 * when one fails or is slow, and keeps the first on which the target proves itself. */
#ifndef TOW_BACKENDS_COMMON_DIALER_H
#define TOW_BACKENDS_COMMON_DIALER_H

#include "backends/common/handshake.h"
#include "base/net.h"

struct tow_target {
    uint64_t incarnation;
    uint8_t secret[TOW_SECRET_SIZE];
    uint64_t protection; /* for the hello */
    int socket_type;
    struct tow_addresses addresses;
    atomic_size_t preferred; /* the address that worked last */
};

void tow_target_init(struct tow_target *target, const struct tow_identity *peer, int socket_type);

struct tow_dialer;

/* `host` and `target` outlive the dialer. */
tow_status tow_dialer_create(const struct tow_host *host, struct tow_target *target,
                             enum tow_purpose purpose, uint64_t generation,
                             struct tow_dialer **dialer);

/* TOW_PENDING has arranged to wake the task, using its timer. TOW_OK hands over a socket. It gives
 * up after the agent's timeout. */
tow_status tow_dialer_step(struct tow_dialer *dialer, struct tow_task *task, int *fd);

const struct tow_hello *tow_dialer_hello(const struct tow_dialer *dialer);

/* Frees `*dialer`, if any, and clears it. `task` is NULL in its owner's destructor. */
void tow_dialer_destroy(struct tow_dialer **dialer, struct tow_task *task);

#endif
