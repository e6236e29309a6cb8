#include "engines/wire/acceptor.h"

#include "base/aside.h"
#include "base/log.h"
#include "base/os.h"
#include "base/patience.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAUSE_NS (50 * TOW_MS)
#define WARN_EVERY_NS (60000 * TOW_MS)

/* A guest is a connection that has not finished its handshake. With this many, further connections
 * wait in the kernel's backlog. */
enum {
    GUESTS_MAX = 1024
};

struct tow_acceptor {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_services *services;
    struct tow_secrets secrets;
    int fd;
    bool is_tcp;
    tow_welcome welcome;
    void *arg;
    atomic_uint guests;
    atomic_bool closing;
    uint64_t warned_at;
};

enum phase {
    READ_HELLO,
    SEND_CHALLENGE,
    READ_PROOF
};

/* Only the loop holds a reference to a guest. */
struct guest {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_acceptor *acceptor;
    int fd;
    enum phase phase;
    size_t done;
    struct tow_patience patience;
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

static const uint8_t *secret_of(const struct guest *guest)
{
    const struct tow_secrets *secrets = &guest->acceptor->secrets;
    return guest->hello.is_scoped ? secrets->scoped : secrets->whole;
}

static tow_status challenge(struct guest *guest, const struct tow_identity *self)
{
    struct tow_challenge *challenge = &guest->challenge;
    if (guest->hello.magic != TOW_HELLO_MAGIC || guest->hello.name[TOW_NAME_MAX])
        return tow_fail(TOW_ERR_BAD_DATA, "it does not speak this protocol");
    const struct tow_services *services = guest->acceptor->services;
    challenge->target = self->incarnation;
    if (services->connections >= services->settings->connections)
        challenge->refusal = TOW_TOO_MANY_CONNECTIONS;
    if (guest->hello.target != self->incarnation)
        return TOW_OK; /* the challenge tells the initiator that it has the wrong agent */
    tow_status status = tow_random(challenge->nonce, sizeof(challenge->nonce));
    if (status != TOW_OK)
        return status;
    return tow_proof_make(secret_of(guest), TOW_BY_TARGET, &guest->hello, challenge->nonce,
                          challenge->proof);
}

static tow_status advance(struct guest *guest)
{
    const struct tow_identity *self = &guest->acceptor->services->identity;
    struct tow_task *task = &guest->task;
    tow_status status = TOW_OK;
    if (guest->phase == READ_HELLO) {
        status = tow_handshake_move(task, guest->fd, false, &guest->hello, sizeof(guest->hello),
                                    &guest->done);
        status = status == TOW_OK ? challenge(guest, self) : status;
        guest->phase += status == TOW_OK;
    }
    if (guest->phase == SEND_CHALLENGE) {
        status = tow_handshake_move(task, guest->fd, true, &guest->challenge,
                                    sizeof(guest->challenge), &guest->done);
        guest->phase += status == TOW_OK;
    }
    if (guest->phase != READ_PROOF)
        return status;
    if (guest->hello.target != self->incarnation)
        return tow_fail(TOW_ERR_NOT_FOUND, "it is looking for another agent");
    /* Only the limit at the time of the challenge counts. Closing a connection that was not refused
     * then would look like a crash. */
    if (guest->challenge.refusal)
        return tow_fail(TOW_ERR_LIMIT, "there are too many");
    status = tow_handshake_move(task, guest->fd, false, guest->proof, sizeof(guest->proof),
                                &guest->done);
    if (status != TOW_OK)
        return status;
    return tow_proof_check(secret_of(guest), TOW_BY_INITIATOR, &guest->hello,
                           guest->challenge.nonce, guest->proof);
}

static enum tow_step step_guest(struct tow_task *task)
{
    struct guest *guest = TOW_CONTAINER(task, struct guest, task);
    if (guest->fd < 0)
        return TOW_STEP_IDLE;
    tow_status status = advance(guest);
    if (status == TOW_PENDING && tow_patience_spent(&guest->patience, tow_now()))
        status = tow_fail(TOW_ERR_TIMEOUT, "its handshake took too long");
    tow_task_wake_at(task, status == TOW_PENDING ? tow_patience_next(&guest->patience) : TOW_NEVER);
    if (status == TOW_OK) {
        tow_task_forget_fd(task, guest->fd);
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
    guest->patience = tow_patience_start(tow_handshake_lasts(acceptor->services), tow_now());
    tow_task_init(&guest->task, acceptor->services->loop, &guest->ref, step_guest, NULL);
    tow_task_wake(&guest->task);
    tow_ref_put(&guest->ref);
}

/* The agent's acceptors share one spare descriptor. Closing it lets them accept and refuse a
 * connection when the process has no other descriptor free. */
static void stock_spare(struct tow_services *services)
{
    if (services->spare_fd >= 0)
        return;
    int fd = tow_close_on_fork(eventfd(0, EFD_CLOEXEC)), none = -1;
    if (!atomic_compare_exchange_strong(&services->spare_fd, &none, fd))
        tow_close(&fd);
}

/* Closes the spare descriptor, and returns whether there was one. */
static bool spend_spare(struct tow_services *services)
{
    int fd = atomic_exchange(&services->spare_fd, -1);
    bool had = fd >= 0;
    tow_close(&fd);
    return had;
}

struct refusal {
    int listener;
    struct tow_challenge challenge;
    struct tow_hello hello; /* only a place to receive into */
    bool made;
};

static struct refusal refusal_of(const struct tow_acceptor *acceptor)
{
    return (struct refusal){acceptor->fd,
                            {acceptor->services->identity.incarnation, TOW_SHORT_OF_DESCRIPTORS}};
}

/* Tells the initiator of the shortage, since silence or a bare hang-up would look like this agent's
 * death. It also reads the hello if that has come, because closing a socket with unread bytes
 * resets the connection. */
TOW_RUNS_ASIDE static void refuse(struct refusal *refusal, long fd)
{
    syscall(SYS_sendto, fd, &refusal->challenge, sizeof(refusal->challenge),
            MSG_NOSIGNAL | MSG_DONTWAIT, NULL, 0);
    syscall(SYS_recvfrom, fd, &refusal->hello, sizeof(refusal->hello), MSG_DONTWAIT, NULL, NULL);
}

/* Runs on a thread with its own copy of the descriptor table (base/aside.h), and makes room there
 * by closing the lowest descriptor. */
TOW_RUNS_ASIDE static void accept_and_refuse(void *arg)
{
    struct refusal *refusal = arg;
    syscall(SYS_close, refusal->listener == 0 ? 1 : 0);
    long fd = syscall(SYS_accept4, refusal->listener, NULL, NULL, 0);
    refusal->made = fd >= 0;
    if (fd >= 0) {
        refuse(refusal, fd);
        syscall(SYS_close, fd);
    }
}

static void warn_of_shortage(struct tow_acceptor *acceptor)
{
    uint64_t now = tow_now();
    if (acceptor->warned_at && now < acceptor->warned_at + WARN_EVERY_NS)
        return;
    acceptor->warned_at = now;
    tow_log(TOW_LOG_WARN, "connections are refused, as the process is short of file descriptors "
                          "(ulimit -n)");
}

static void turn_away(struct tow_acceptor *acceptor, int fd)
{
    struct refusal refusal = refusal_of(acceptor);
    refuse(&refusal, fd);
    tow_close(&fd);
    warn_of_shortage(acceptor);
}

/* Refuses a connection that there is no descriptor for, and says whether that worked. The spare is
 * no help if another thread has taken its place, or if the limit has been lowered beneath it. */
static bool turn_away_unaccepted(struct tow_acceptor *acceptor)
{
    int fd = spend_spare(acceptor->services) ? tow_accept(acceptor->fd, NULL) : -1;
    if (fd >= 0) {
        turn_away(acceptor, fd);
        return true;
    }
    struct refusal refusal = refusal_of(acceptor);
    tow_run_aside((unsigned)acceptor->fd + 1, accept_and_refuse, &refusal);
    if (refusal.made)
        warn_of_shortage(acceptor);
    return refusal.made;
}

/* As accept(2), but it reports a shortage of descriptors only if a connection is waiting. */
static int accept_waiting(int listener)
{
    int fd = tow_accept(listener, NULL);
    if (fd >= 0 || !tow_lacks_descriptors(errno))
        return fd;
    if (poll(&(struct pollfd){listener, POLLIN}, 1, 0) != 0)
        return tow_accept(listener, NULL);
    errno = EAGAIN;
    return -1;
}

/* Returns 0 if it has dealt with a connection, and else the errno. */
static int accept_one(struct tow_acceptor *acceptor)
{
    int fd = accept_waiting(acceptor->fd), error = fd < 0 ? errno : 0;
    if (tow_fd_is_reserved(fd))
        turn_away(acceptor, fd);
    else if (fd >= 0)
        admit(acceptor, fd);
    else if (tow_lacks_descriptors(error) && turn_away_unaccepted(acceptor))
        error = 0;
    stock_spare(acceptor->services);
    return error;
}

static enum tow_step step_acceptor(struct tow_task *task)
{
    struct tow_acceptor *acceptor = TOW_CONTAINER(task, struct tow_acceptor, task);
    if (acceptor->closing) {
        tow_task_close_fd(task, &acceptor->fd);
        return TOW_STEP_IDLE;
    }
    int error = acceptor->guests < GUESTS_MAX ? accept_one(acceptor) : EBUSY;
    if (!error)
        return TOW_STEP_BUSY;
    /* After other failures than these the socket stays readable, so waiting on it would spin. */
    bool drained = error == EAGAIN || error == ECONNABORTED || error == EINTR;
    if (!drained || tow_task_await_fd(task, acceptor->fd, EPOLLIN) != TOW_OK)
        tow_task_wake_at(task, tow_now() + PAUSE_NS);
    return TOW_STEP_IDLE;
}

static void destroy_acceptor(struct tow_ref *ref)
{
    struct tow_acceptor *acceptor = TOW_CONTAINER(ref, struct tow_acceptor, ref);
    tow_close(&acceptor->fd);
    if (--acceptor->services->acceptors == 0)
        spend_spare(acceptor->services);
    free(acceptor);
}

static tow_status create(struct tow_services *services, struct tow_secrets secrets, int *fd,
                         bool is_tcp, tow_welcome welcome, void *arg, struct tow_acceptor **out)
{
    struct tow_acceptor *acceptor = calloc(1, sizeof(*acceptor));
    if (!acceptor)
        return tow_fail_memory();
    tow_ref_init(&acceptor->ref, destroy_acceptor);
    acceptor->services = services;
    acceptor->secrets = secrets;
    acceptor->fd = *fd;
    acceptor->is_tcp = is_tcp;
    acceptor->welcome = welcome;
    acceptor->arg = arg;
    *fd = -1;
    if (services->acceptors++ == 0)
        services->spare_fd = -1;
    stock_spare(services);
    tow_task_init(&acceptor->task, services->loop, &acceptor->ref, step_acceptor, NULL);
    tow_status status = tow_task_await_fd(&acceptor->task, acceptor->fd, EPOLLIN);
    if (status == TOW_OK && out)
        *out = acceptor;
    else
        tow_ref_put(&acceptor->ref);
    return status;
}

tow_status tow_acceptor_start(struct tow_services *services, struct tow_secrets secrets, int *fd,
                              bool is_tcp, tow_welcome welcome, void *arg)
{
    return create(services, secrets, fd, is_tcp, welcome, arg, NULL);
}

tow_status tow_acceptor_open(struct tow_services *services, struct tow_secrets secrets, int *fd,
                             tow_welcome welcome, void *arg, struct tow_acceptor **acceptor)
{
    return create(services, secrets, fd, true, welcome, arg, acceptor);
}

void tow_acceptor_close(struct tow_acceptor *acceptor)
{
    acceptor->closing = true;
    tow_task_wake(&acceptor->task);
    tow_acceptor_release(acceptor);
}

void tow_acceptor_release(struct tow_acceptor *acceptor)
{
    tow_ref_put(&acceptor->ref);
}
