#include "backends/common/dialer.h"

#include "base/os.h"

#include <stdlib.h>
#include <string.h>

#define STAGGER_NS (200 * TOW_MS)

/* How long the other addresses get after a denial, which an impostor could have given. */
#define APPEAL_NS (1000 * TOW_MS)

enum stage {
    SEND_HELLO,
    READ_CHALLENGE,
    SEND_PROOF
};

struct attempt {
    int fd;
    size_t address, done;
    enum stage stage;
    struct tow_challenge challenge;
    uint8_t proof[TOW_PROOF_SIZE];
};

struct tow_dialer {
    struct tow_target *target;
    struct tow_hello hello;
    uint64_t next_at, give_up_at;
    size_t first, started;
    struct tow_fault fault;
    struct attempt attempts[];
};

void tow_target_init(struct tow_target *target, const struct tow_identity *peer, int socket_type)
{
    target->incarnation = peer->incarnation;
    memcpy(target->secret, peer->secret, sizeof(target->secret));
    target->socket_type = socket_type;
}

tow_status tow_dialer_create(const struct tow_host *host, struct tow_target *target,
                             enum tow_purpose purpose, uint64_t generation, struct tow_dialer **out)
{
    struct tow_dialer *dialer =
        calloc(1, sizeof(*dialer) + target->addresses.count * sizeof(struct attempt));
    if (!dialer)
        return tow_fail_memory();
    dialer->target = target;
    dialer->first = target->preferred;
    dialer->give_up_at = tow_now() + host->settings->timeout_ns;
    dialer->hello = (struct tow_hello){.magic = TOW_HELLO_MAGIC,
                                       .target = target->incarnation,
                                       .initiator = host->identity.incarnation,
                                       .generation = generation,
                                       .purpose = purpose,
                                       .protection = target->protection};
    tow_text_copy(dialer->hello.name, sizeof(dialer->hello.name), host->identity.name);
    *out = dialer;
    return tow_random(dialer->hello.nonce, sizeof(dialer->hello.nonce));
}

static tow_status answer(struct tow_dialer *dialer, struct attempt *attempt)
{
    const struct tow_challenge *challenge = &attempt->challenge;
    const uint8_t *secret = dialer->target->secret;
    if (challenge->target != dialer->target->incarnation)
        return tow_fail(TOW_ERR_PEER_LOST, "another agent listens there now");
    tow_status status =
        tow_proof_check(secret, TOW_BY_TARGET, &dialer->hello, challenge->nonce, challenge->proof);
    if (status != TOW_OK)
        return status;
    if (challenge->full)
        return tow_fail(TOW_ERR_LIMIT,
                        "the peer has all the connections that it may (TOW_CONNECTIONS)");
    return tow_proof_make(secret, TOW_BY_INITIATOR, &dialer->hello, challenge->nonce,
                          attempt->proof);
}

static tow_status advance(struct tow_dialer *dialer, struct tow_task *task, struct attempt *attempt)
{
    tow_status status = TOW_OK;
    if (attempt->stage == SEND_HELLO) {
        status = tow_handshake_move(task, attempt->fd, true, &dialer->hello, sizeof(dialer->hello),
                                    &attempt->done);
        attempt->stage += status == TOW_OK;
    }
    if (attempt->stage == READ_CHALLENGE) {
        status = tow_handshake_move(task, attempt->fd, false, &attempt->challenge,
                                    sizeof(attempt->challenge), &attempt->done);
        status = status == TOW_OK ? answer(dialer, attempt) : status;
        attempt->stage += status == TOW_OK;
    }
    if (attempt->stage == SEND_PROOF)
        status = tow_handshake_move(task, attempt->fd, true, attempt->proof, sizeof(attempt->proof),
                                    &attempt->done);
    if (status < 0) {
        char text[TOW_ADDRESS_TEXT];
        tow_set_error("%s: %s",
                      tow_address_text(&dialer->target->addresses.at[attempt->address], text),
                      tow_last_error());
        if (status == TOW_ERR_DENIED) {
            dialer->fault.status = TOW_OK;
            dialer->give_up_at = tow_min(dialer->give_up_at, tow_now() + APPEAL_NS);
        }
        tow_fault_keep(&dialer->fault, status);
        tow_task_close_fd(task, &attempt->fd);
    }
    return status;
}

static void start_next(struct tow_dialer *dialer, uint64_t now)
{
    const struct tow_target *target = dialer->target;
    struct attempt *attempt = &dialer->attempts[dialer->started];
    attempt->address = (dialer->first + dialer->started++) % target->addresses.count;
    tow_fault_keep(&dialer->fault, tow_dial(&target->addresses.at[attempt->address],
                                            target->socket_type, &attempt->fd));
    dialer->next_at = dialer->started < target->addresses.count ? now + STAGGER_NS : TOW_NEVER;
}

tow_status tow_dialer_step(struct tow_dialer *dialer, struct tow_task *task, int *fd)
{
    uint64_t now = tow_now();
    for (bool waiting = false;; waiting = false) {
        for (size_t i = 0; i < dialer->started; i++) {
            struct attempt *attempt = &dialer->attempts[i];
            if (attempt->fd >= 0 && advance(dialer, task, attempt) == TOW_OK) {
                dialer->target->preferred = attempt->address;
                *fd = attempt->fd;
                attempt->fd = -1;
                return TOW_OK;
            }
            waiting |= attempt->fd >= 0;
        }
        if (!waiting && dialer->next_at == TOW_NEVER)
            return tow_fault_raise(&dialer->fault);
        if (waiting && now < dialer->next_at)
            break;
        start_next(dialer, now);
    }
    if (now >= dialer->give_up_at && dialer->fault.status == TOW_ERR_DENIED)
        return tow_fault_raise(&dialer->fault);
    if (now >= dialer->give_up_at)
        return tow_fail(TOW_ERR_TIMEOUT, "the peer did not answer within the timeout");
    tow_task_wake_at(task, tow_min(dialer->next_at, dialer->give_up_at));
    return TOW_PENDING;
}

const struct tow_hello *tow_dialer_hello(const struct tow_dialer *dialer)
{
    return &dialer->hello;
}

void tow_dialer_destroy(struct tow_dialer **dialer, struct tow_task *task)
{
    if (!*dialer)
        return;
    for (size_t i = 0; i < (*dialer)->started; i++)
        tow_task_close_fd(task, &(*dialer)->attempts[i].fd);
    if (task)
        tow_task_wake_at(task, TOW_NEVER);
    free(*dialer);
    *dialer = NULL;
}
