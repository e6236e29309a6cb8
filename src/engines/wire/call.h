/* A call is the initiator's half of the handshake, on one connection to one address. */
#pragma once

#include "engines/wire/dialer.h"

enum tow_call_phase {
    TOW_SEND_HELLO,
    TOW_READ_CHALLENGE,
    TOW_SEND_PROOF
};

struct tow_call {
    int fd; /* -1 while there is no call */
    struct tow_address address;
    bool is_near; /* the address is this host's own */
    int error;    /* an errno if the network has failed the call, and else 0 */
    enum tow_call_phase phase;
    size_t done;
    struct tow_hello hello;
    struct tow_challenge challenge;
    uint8_t proof[TOW_PROOF_SIZE];
};

/* Starts to connect. The call copies `hello`, and chooses the copy's `protection`. */
tow_status tow_call_start(struct tow_call *call, const struct tow_target *target,
                          const struct tow_address *address, const struct tow_hello *hello);

/* Takes the handshake as far as it can go now. TOW_OK means that both ends have proved themselves.
 * After TOW_PENDING the task will be woken. A failure closes the socket. */
tow_status tow_call_advance(struct tow_call *call, const struct tow_target *target,
                            struct tow_task *task);
