#include "backends/common/acceptor.h"

#include "base/log.h"
#include "base/os.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define PAUSE_NS (50 * TOW_MS)

/* Past this, connections wait in the kernel's backlog. */
enum {
    GUESTS_MAX = 1024
};

struct tow_acceptor {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_host *host;
    uint8_t secret[TOW_SECRET_SIZE];
    int fd;
    bool is_tcp;
    tow_welcome welcome;
    void *arg;
    atomic_uint guests;
};

enum stage {
    READ_HELLO,
    SEND_CHALLENGE,
    READ_PROOF
};

/* A connection that has not proved itself. Only the loop holds it. */
struct guest {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_acceptor *acceptor;
    int fd;
    enum stage stage;
    size_t done;
    uint64_t give_up_at;
    struct tow_hello hello;
    struct tow_challenge challenge;
    uint8_t proof[TOW_PROOF_SIZE];
};

static void destroy_guest(struct tow_ref *ref)
{
    struct guest *guest = TOW_CONTAINER(ref, struct guest, ref);
    tow_close(&guest->fd);
    guest->acceptor->guests--;
    tow_ref_put(&guest->acceptor->ref);
    free(guest);
}

static tow_status challenge(struct guest *guest, const struct tow_identity *self)
{
    struct tow_challenge *challenge = &guest->challenge;
    if (guest->hello.magic != TOW_HELLO_MAGIC || guest->hello.name[TOW_NAME_MAX])
        return tow_fail(TOW_ERR_BAD_DATA, "it does not speak this protocol");
    const struct tow_host *host = guest->acceptor->host;
    challenge->target = self->incarnation;
    challenge->full = host->connections >= host->settings->connections;
    if (guest->hello.target != self->incarnation)
        return TOW_OK; /* the answer tells it that it has the wrong agent */
    tow_status status = tow_random(challenge->nonce, sizeof(challenge->nonce));
    if (status != TOW_OK)
        return status;
    return tow_proof_make(guest->acceptor->secret, TOW_BY_TARGET, &guest->hello, challenge->nonce,
                          challenge->proof);
}

static tow_status advance(struct guest *guest)
{
    const struct tow_identity *self = &guest->acceptor->host->identity;
    struct tow_task *task = &guest->task;
    tow_status status = TOW_OK;
    if (guest->stage == READ_HELLO) {
        status = tow_handshake_move(task, guest->fd, false, &guest->hello, sizeof(guest->hello),
                                    &guest->done);
        status = status == TOW_OK ? challenge(guest, self) : status;
        guest->stage += status == TOW_OK;
    }
    if (guest->stage == SEND_CHALLENGE) {
        status = tow_handshake_move(task, guest->fd, true, &guest->challenge,
                                    sizeof(guest->challenge), &guest->done);
        guest->stage += status == TOW_OK;
    }
    if (guest->stage != READ_PROOF)
        return status;
    if (guest->hello.target != self->incarnation)
        return tow_fail(TOW_ERR_NOT_FOUND, "it is looking for another agent");
    /* One that was told of room is served even if others have taken that since, because closing
     * it now would look like a crash. */
    if (guest->challenge.full)
        return tow_fail(TOW_ERR_LIMIT, "there are too many");
    status = tow_handshake_move(task, guest->fd, false, guest->proof, sizeof(guest->proof),
                                &guest->done);
    if (status != TOW_OK)
        return status;
    return tow_proof_check(guest->acceptor->secret, TOW_BY_INITIATOR, &guest->hello,
                           guest->challenge.nonce, guest->proof);
}

static enum tow_step step_guest(struct tow_task *task)
{
    struct guest *guest = TOW_CONTAINER(task, struct guest, task);
    if (guest->fd < 0)
        return TOW_STEP_IDLE;
    tow_status status = advance(guest);
    if (status == TOW_PENDING && tow_now() >= guest->give_up_at)
        status = tow_fail(TOW_ERR_TIMEOUT, "its handshake took too long");
    tow_task_wake_at(task, status == TOW_PENDING ? guest->give_up_at : TOW_NEVER);
    if (status == TOW_OK) {
        tow_task_unwatch(task, guest->fd);
        guest->acceptor->welcome(guest->acceptor->arg, guest->fd, &guest->hello);
        guest->fd = -1;
    } else if (status != TOW_PENDING) {
        tow_log(status == TOW_ERR_DENIED ? TOW_LOG_INFO : TOW_LOG_DEBUG, "dropped a connection: %s",
                tow_last_error());
        tow_task_close_fd(task, &guest->fd);
    }
    return TOW_STEP_IDLE;
}

static void admit(struct tow_acceptor *acceptor, int fd)
{
    struct guest *guest = calloc(1, sizeof(*guest));
    if (!guest) {
        tow_close(&fd);
        return;
    }
    if (acceptor->is_tcp)
        tow_socket_tune(fd);
    tow_ref_init(&guest->ref, destroy_guest);
    tow_ref_get(&acceptor->ref);
    acceptor->guests++;
    guest->acceptor = acceptor;
    guest->fd = fd;
    guest->give_up_at = tow_now() + tow_max(acceptor->host->settings->timeout_ns, 5000 * TOW_MS);
    tow_task_init(&guest->task, acceptor->host->loop, &guest->ref, step_guest, NULL);
    tow_task_wake(&guest->task);
    tow_ref_put(&guest->ref);
}

static enum tow_step step_acceptor(struct tow_task *task)
{
    struct tow_acceptor *acceptor = TOW_CONTAINER(task, struct tow_acceptor, task);
    bool room = acceptor->guests < GUESTS_MAX;
    int fd = room ? tow_accept(acceptor->fd, NULL) : -1;
    if (fd >= 0) {
        admit(acceptor, fd);
        return TOW_STEP_BUSY;
    }
    /* Out of descriptors, the socket stays readable, so watching it would spin. */
    bool drained = room && (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR);
    if (!drained || tow_task_watch(task, acceptor->fd, EPOLLIN) != TOW_OK)
        tow_task_wake_at(task, tow_now() + PAUSE_NS);
    return TOW_STEP_IDLE;
}

static void destroy_acceptor(struct tow_ref *ref)
{
    struct tow_acceptor *acceptor = TOW_CONTAINER(ref, struct tow_acceptor, ref);
    tow_close(&acceptor->fd);
    free(acceptor);
}

tow_status tow_acceptor_start(struct tow_host *host, const uint8_t *secret, int *fd, bool is_tcp,
                              tow_welcome welcome, void *arg)
{
    struct tow_acceptor *acceptor = calloc(1, sizeof(*acceptor));
    if (!acceptor)
        return tow_fail_memory();
    tow_ref_init(&acceptor->ref, destroy_acceptor);
    acceptor->host = host;
    memcpy(acceptor->secret, secret, sizeof(acceptor->secret));
    acceptor->fd = *fd;
    acceptor->is_tcp = is_tcp;
    acceptor->welcome = welcome;
    acceptor->arg = arg;
    *fd = -1;
    tow_task_init(&acceptor->task, host->loop, &acceptor->ref, step_acceptor, NULL);
    tow_status status = tow_task_watch(&acceptor->task, acceptor->fd, EPOLLIN);
    tow_ref_put(&acceptor->ref);
    return status;
}
