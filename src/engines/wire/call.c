#include "engines/wire/call.h"

#include "base/os.h"

tow_status tow_call_start(struct tow_call *call, const struct tow_target *target,
                          const struct tow_address *address, const struct tow_hello *hello)
{
    *call = (struct tow_call){.address = *address, .hello = *hello};
    tow_status status = target->dial ? target->dial(target, address, &call->fd)
                                     : tow_dial(address, target->socket_type, &call->fd);
    if (status != TOW_OK) {
        call->error = errno;
        return status;
    }
    if (tow_fd_is_reserved(call->fd)) {
        tow_close(&call->fd);
        return tow_fail(TOW_ERR_NO_MEMORY, "this process is short of file descriptors (ulimit -n), "
                                           "and the last ones are left to the application");
    }
    call->is_near = tow_socket_stays_on_host(call->fd, address);
    if (call->is_near && address->any.sa_family != AF_UNIX)
        tow_socket_unpace(call->fd);
    call->hello.protection = call->is_near ? target->protection_near : target->protection_far;
    return TOW_OK;
}

static tow_status fail_short(void)
{
    return tow_fail(TOW_ERR_NO_MEMORY, "the peer is short of file descriptors (ulimit -n)");
}

static tow_status answer(struct tow_call *call, const struct tow_target *target)
{
    const struct tow_challenge *challenge = &call->challenge;
    if (challenge->target != target->incarnation)
        return tow_fail(TOW_ERR_PEER_LOST, "another agent listens there now");
    if (challenge->refusal == TOW_SHORT_OF_DESCRIPTORS)
        return fail_short();
    tow_status status = tow_proof_check(target->secret, TOW_BY_TARGET, &call->hello,
                                        challenge->nonce, challenge->proof);
    if (status != TOW_OK)
        return status;
    if (challenge->refusal)
        return tow_fail(TOW_ERR_LIMIT,
                        "the peer has all the connections that it may (TOW_CONNECTIONS)");
    return tow_proof_make(target->secret, TOW_BY_INITIATOR, &call->hello, challenge->nonce,
                          call->proof);
}

/* A target that is short of descriptors refuses and hangs up without waiting for the hello. The
 * hang-up can show first, so this looks for the refusal behind it. */
static bool was_turned_away(struct tow_call *call, const struct tow_target *target)
{
    struct iovec whole = {&call->challenge, sizeof(call->challenge)};
    ssize_t got = tow_socket_receive(call->fd, &whole, 1);
    got = got < 0 ? tow_socket_receive(call->fd, &whole, 1) : got;
    return got == (ssize_t)whole.iov_len && call->challenge.target == target->incarnation &&
           call->challenge.refusal == TOW_SHORT_OF_DESCRIPTORS;
}

static tow_status move(struct tow_call *call, struct tow_task *task, void *message, size_t size)
{
    tow_status status = tow_handshake_move(task, call->fd, call->phase != TOW_READ_CHALLENGE,
                                           message, size, &call->done);
    call->error = status == TOW_ERR_PEER_LOST ? errno : 0;
    return status;
}

tow_status tow_call_advance(struct tow_call *call, const struct tow_target *target,
                            struct tow_task *task)
{
    tow_status status = TOW_OK;
    if (call->phase == TOW_SEND_HELLO) {
        status = move(call, task, &call->hello, sizeof(call->hello));
        call->phase += status == TOW_OK;
    }
    if (call->phase == TOW_READ_CHALLENGE) {
        status = move(call, task, &call->challenge, sizeof(call->challenge));
        status = status == TOW_OK ? answer(call, target) : status;
        call->phase += status == TOW_OK;
    }
    if (call->phase == TOW_SEND_PROOF)
        status = move(call, task, call->proof, sizeof(call->proof));
    if (status >= 0)
        return status;
    if (call->error && was_turned_away(call, target)) {
        call->error = 0;
        status = fail_short();
    }
    char text[TOW_ADDRESS_TEXT];
    tow_task_close_fd(task, &call->fd);
    return tow_fail(status, "%s: %s", tow_address_text(&call->address, text), tow_last_error());
}
