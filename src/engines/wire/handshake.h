/* The handshake, in which two agents prove to each other that they hold the target's secret without
 * sending it. The initiator sends a hello. The target answers with a challenge, which holds its own
 * proof. The initiator then sends its proof. */
#pragma once

#include "spi/transport.h"

#define TOW_HELLO_MAGIC UINT64_C(0x01454e494c574f54) /* "TOWLINE" and the protocol's version */

#define TOW_HANDSHAKE_LEAST_NS (5000 * TOW_MS)

enum {
    TOW_NONCE_SIZE = 16,
    TOW_PROOF_SIZE = 32
};

enum tow_purpose {
    TOW_FOR_WIRE = 1,
    TOW_FOR_GRANTS = 2,
    TOW_FOR_LOANS = 3
};

struct tow_hello {
    uint64_t magic;
    uint64_t target, initiator; /* incarnations */
    uint64_t generation;        /* rises each time the initiator connects anew */
    uint8_t purpose;
    uint8_t is_scoped; /* the proofs are of the secret that is in the blobs of scopes */

    /* For a connection of a striper: its link's number plus 1, and else 0. All such connections of
     * one striper have the same `generation`, and each link has generations of its own. A target
     * whose metadata does not name its NICs takes only zeros here. */
    uint16_t link;
    uint32_t link_generation;

    uint64_t protection; /* how the backend guards the bytes that follow */
    uint8_t nonce[TOW_NONCE_SIZE - 1];
    uint8_t lane; /* the lane's number plus 1, or 0 if this is not a lane */
    char name[TOW_NAME_MAX + 1];
};

enum tow_refusal {
    TOW_TOO_MANY_CONNECTIONS = 1,
    TOW_SHORT_OF_DESCRIPTORS = 2 /* comes with no proof, as the target cannot wait for the hello */
};

struct tow_challenge {
    uint64_t target;  /* the incarnation that answered */
    uint64_t refusal; /* 0, or why it will not serve this connection */
    uint8_t nonce[TOW_NONCE_SIZE];
    uint8_t proof[TOW_PROOF_SIZE];
};

/* What a target accepts a proof of. */
struct tow_secrets {
    uint8_t whole[TOW_SECRET_SIZE];  /* from the agent's metadata */
    uint8_t scoped[TOW_SECRET_SIZE]; /* from the blob of a scope */
};

/* The agent's secrets as they stand in its blobs. */
static inline struct tow_secrets tow_secrets_of(const struct tow_services *services)
{
    struct tow_secrets secrets;
    memcpy(secrets.whole, services->identity.secret, sizeof(secrets.whole));
    memcpy(secrets.scoped, services->scope_secret, sizeof(secrets.scoped));
    return secrets;
}

enum tow_prover {
    TOW_BY_TARGET = 'T',
    TOW_BY_INITIATOR = 'I'
};

/* How long a target waits for a connection to prove itself. */
static inline uint64_t tow_handshake_lasts(const struct tow_services *services)
{
    return tow_max(services->settings->timeout_ns, TOW_HANDSHAKE_LEAST_NS);
}

/* Has the task woken when `fd` has one of the epoll `events`. Returns TOW_PENDING, or a failure. */
static inline tow_status tow_pend_on_fd(struct tow_task *task, int fd, uint32_t events)
{
    tow_status status = tow_task_await_fd(task, fd, events);
    return status == TOW_OK ? TOW_PENDING : status;
}

/* Writes the HMAC-SHA256, under `secret`, of the prover, the hello and the target's nonce. */
tow_status tow_proof_make(const uint8_t *secret, enum tow_prover prover,
                          const struct tow_hello *hello, const uint8_t *nonce, uint8_t *proof);

/* Fails with TOW_ERR_DENIED unless `proof` is what tow_proof_make() gives. */
tow_status tow_proof_check(const uint8_t *secret, enum tow_prover prover,
                           const struct tow_hello *hello, const uint8_t *nonce,
                           const uint8_t *proof);

/* Sends or receives the rest of a message, of which `*done` bytes have moved. TOW_OK sets `*done`
 * back to 0. After TOW_PENDING the task will be woken. TOW_ERR_PEER_LOST leaves its cause in
 * errno. */
tow_status tow_handshake_move(struct tow_task *task, int fd, bool sending, void *message,
                              size_t size, size_t *done);
