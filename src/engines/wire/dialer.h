/* A dialer makes one connection to a target. It tries the target's addresses in order, starting on
 * the next address when an attempt fails or is slow, and keeps the first connection that passes the
 * handshake. It repeats the round while the network may be at fault, and fails once the target's
 * host refuses. */
#pragma once

#include "engines/wire/address_book.h"
#include "engines/wire/handshake.h"
#include "net/net.h"

/* What an initiator knows of the agent that it dials. */
struct tow_target {
    char name[101]; /* the start of it, for messages */
    uint64_t incarnation;
    uint8_t secret[TOW_SECRET_SIZE];
    bool is_scoped; /* as in struct tow_identity */

    /* The hello's `protection` for a connection that stays on this host, and for one that
     * leaves. */
    uint64_t protection_near, protection_far;
    int socket_type;
    struct tow_addresses addresses; /* where a Unix socket is dialled */
    struct tow_address_book *book;  /* where TCP is dialled; else NULL */
    bool is_elsewhere;              /* it is in another network namespace for certain */
    /* Optional. Takes the place of tow_dial(), and like it leaves a failure's cause in errno. */
    tow_status (*dial)(const struct tow_target *target, const struct tow_address *address, int *fd);
};

/* Copies the peer's identity into a zeroed target. The caller adds `addresses` or a `book`. */
void tow_target_init(struct tow_target *target, const struct tow_identity *peer, int socket_type);

struct tow_dialer;

/* Makes a dialer, which tow_dialer_step() then runs. `services` and `target` outlive it. */
tow_status tow_dialer_create(const struct tow_services *services, struct tow_target *target,
                             enum tow_purpose purpose, uint64_t generation,
                             struct tow_dialer **dialer);

/* Says which lane of a wire client the connection is for. `link` and `link_generation` are as in
 * the hello. Call it before the first step. */
void tow_dialer_set_lane(struct tow_dialer *dialer, size_t number, uint16_t link,
                         uint32_t link_generation);

/* Advances the dialling. TOW_OK hands over a socket in `*fd`. After TOW_PENDING the task will be
 * woken, for which the dialer uses the task's timer. TOW_ERR_NO_MEMORY means that this process or
 * the target's is short of descriptors or memory. TOW_ERR_TIMEOUT comes after twice the agent's
 * timeout, so that an op which waits for the connection times out first. */
tow_status tow_dialer_step(struct tow_dialer *dialer, struct tow_task *task, int *fd);

/* After TOW_OK: the hello that was sent on the socket. */
const struct tow_hello *tow_dialer_hello(const struct tow_dialer *dialer);

/* Whether it has been trying for longer than any sound network needs. */
bool tow_dialer_is_slow(const struct tow_dialer *dialer);

/* Sets the last error to why the dialer has not got through so far, and what may cure that. */
void tow_dialer_explain(const struct tow_dialer *dialer);

/* Frees `*dialer`, if any, and clears it. `task` is NULL in its owner's destructor. */
void tow_dialer_destroy(struct tow_dialer **dialer, struct tow_task *task);
