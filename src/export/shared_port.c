#include "export/shared_port.h"

#include "base/error.h"
#include "base/log.h"
#include "base/os.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RETRY_NS (200 * TOW_MS)

/* The descriptors that are handed on, in order, one in each message. */
enum {
    LOCK, /* -1 where the directory has no usable lock */
    DESK, /* the Unix socket at which newcomers ask; -1 if its name is taken */
    LISTENERS
};

struct tow_shared_port {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_scrape_endpoint *endpoint;
    struct tow_addresses addresses;
    struct tow_address desk;
    char lock_path[PATH_MAX + NAME_MAX];

    int fds[LISTENERS + TOW_ADDRESSES_MAX];
    size_t held;  /* how many of `fds` are set; once all are, the endpoint owns the listeners */
    int asking;   /* the connection to another process's desk */
    bool refused; /* the last such connection ended early */
};

static size_t full_count(const struct tow_shared_port *port)
{
    return LISTENERS + port->addresses.count;
}

static void drop_held(struct tow_shared_port *port)
{
    while (port->held)
        tow_close(&port->fds[--port->held]);
}

static void start_serving(struct tow_shared_port *port)
{
    port->held = full_count(port);
    tow_scrape_serve(port->endpoint, port->fds + LISTENERS, port->addresses.count);
}

static bool is_same_user(int connection)
{
    struct ucred peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ==
               0 &&
           peer.uid == geteuid();
}

/* False if another process holds the lock. Without a usable lock, the port itself decides. */
static bool take_lock(struct tow_shared_port *port)
{
    int *fd = &port->fds[LOCK];
    struct stat file;
    *fd = tow_close_on_fork(open(
        port->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0600));
    bool usable =
        *fd >= 0 && fstat(*fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_uid == geteuid();
    if (usable && flock(*fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    bool contested = usable && errno == EWOULDBLOCK;
    tow_close(fd);
    return !contested;
}

/* TOW_PENDING if another process has been elected. */
static tow_status open_first(struct tow_shared_port *port)
{
    struct tow_addresses addresses = port->addresses;
    struct tow_address desk = port->desk;
    if (!take_lock(port))
        return TOW_PENDING;
    tow_status status = tow_listen_all(&addresses, port->fds + LISTENERS);
    if (status != TOW_OK) {
        tow_close(&port->fds[LOCK]);
        return status;
    }
    if (tow_listen(&desk, SOCK_SEQPACKET, &port->fds[DESK]) != TOW_OK)
        tow_log(TOW_LOG_INFO, "this process alone answers scrapes: %s", tow_last_error());
    start_serving(port);
    return TOW_OK;
}

/* Starts to ask a process that has the port, or else tries to be the first. */
static tow_status seek(struct tow_shared_port *port)
{
    if (!port->refused && tow_dial(&port->desk, SOCK_SEQPACKET, &port->asking) == TOW_OK &&
        is_same_user(port->asking))
        return TOW_PENDING;
    port->refused = false;
    tow_close(&port->asking);
    return open_first(port);
}

/* As a socket's calls: 0 if it would block, and negative if the descriptors will not all come. */
static ssize_t receive_all(struct tow_shared_port *port)
{
    while (port->held < full_count(port)) {
        uint8_t sent_one = 0;
        int fd;
        ssize_t got = tow_message_receive(port->asking, &sent_one, 1, &fd);
        if (got <= 0)
            return got;
        port->fds[port->held++] = tow_close_on_fork(fd);
        if (fd < 0 && (sent_one || port->held != LOCK + 1))
            return -1;
    }
    return 1;
}

/* Returns whether it is still waiting for an answer. */
static bool keep_asking(struct tow_shared_port *port)
{
    ssize_t got = receive_all(port);
    if (got == 0 && tow_task_await_fd(&port->task, port->asking, EPOLLIN) == TOW_OK)
        return true;
    tow_task_close_fd(&port->task, &port->asking);
    port->refused = got <= 0;
    if (port->refused)
        drop_held(port);
    else
        start_serving(port);
    return false;
}

/* The messages fit in the socket's buffer. A newcomer that gets too few asks again. */
static enum tow_step hand_on(struct tow_shared_port *port)
{
    int desk = port->fds[DESK], newcomer = tow_accept(desk, NULL);
    if (newcomer < 0) {
        if (errno != EAGAIN || tow_task_await_fd(&port->task, desk, EPOLLIN) != TOW_OK)
            tow_task_wake_at(&port->task, tow_now() + RETRY_NS);
        return TOW_STEP_IDLE;
    }
    bool sending = is_same_user(newcomer);
    for (size_t i = 0; sending && i < port->held; i++)
        sending = tow_message_send(newcomer, &(uint8_t){port->fds[i] >= 0}, 1, port->fds[i]) > 0;
    tow_close(&newcomer);
    return TOW_STEP_BUSY;
}

static enum tow_step step(struct tow_task *task)
{
    struct tow_shared_port *port = TOW_CONTAINER(task, struct tow_shared_port, task);
    if (port->held == 0 && port->asking < 0)
        seek(port);
    if (port->asking >= 0 && keep_asking(port))
        return TOW_STEP_IDLE;
    if (port->held == full_count(port))
        return port->fds[DESK] >= 0 ? hand_on(port) : TOW_STEP_IDLE;
    tow_task_wake_at(task, tow_now() + RETRY_NS);
    return TOW_STEP_IDLE;
}

/* The lock has NIXL's name for it, in which every wildcard is 0.0.0.0. */
static void name_lock(struct tow_shared_port *port, const char *directory)
{
    const struct tow_address *first = &port->addresses.at[0];
    char text[TOW_ADDRESS_TEXT];
    if (tow_address_is_wildcard(first))
        snprintf(text, sizeof(text), "0.0.0.0:%u", tow_address_port(first));
    else
        tow_address_text(first, text);
    snprintf(port->lock_path, sizeof(port->lock_path), "%s/nixl-owner.%s.lock", directory, text);
}

/* The desk is the Unix socket on which newcomers ask for the port's descriptors. Its name is
 * abstract, so it leaves no file and, like the port, belongs to one network namespace. The name has
 * the directory's inode, since containers may mount the directory at different paths. */
static void name_desk(struct tow_shared_port *port, const struct stat *directory)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < port->addresses.count; i++)
        sum = tow_crc32c(sum, &port->addresses.at[i].any, port->addresses.at[i].size);
    struct sockaddr_un *name = &port->desk.local;
    name->sun_family = AF_UNIX;
    int length =
        snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "towline-metrics-1-%lx-%lx-%zu-%x",
                 directory->st_dev, directory->st_ino, port->addresses.count, sum);
    port->desk.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static void destroy(struct tow_ref *ref)
{
    struct tow_shared_port *port = TOW_CONTAINER(ref, struct tow_shared_port, ref);
    if (port->held == full_count(port))
        port->held = LISTENERS;
    drop_held(port);
    tow_close(&port->asking);
    free(port);
}

tow_status tow_shared_port_open(struct tow_loop *loop, const char *directory,
                                const struct tow_addresses *addresses,
                                struct tow_scrape_endpoint *endpoint, struct tow_shared_port **out)
{
    struct stat found;
    if (addresses->count == 0)
        return tow_fail(TOW_ERR_INVALID, "there is no address to listen on");
    if (stat(directory, &found) != 0)
        return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot use %s", directory);
    struct tow_shared_port *port = calloc(1, sizeof(*port));
    if (!port)
        return tow_fail_memory();
    tow_ref_init(&port->ref, destroy);
    tow_task_init(&port->task, loop, &port->ref, step, NULL);
    port->endpoint = endpoint;
    port->addresses = *addresses;
    port->asking = -1;
    name_lock(port, directory);
    name_desk(port, &found);
    if (seek(port) < 0)
        tow_log(TOW_LOG_WARN,
                "the metrics in %s are not served yet, and this process keeps trying: %s",
                directory, tow_last_error());
    tow_task_wake(&port->task);
    *out = port;
    return TOW_OK;
}

void tow_shared_port_close(struct tow_shared_port *port)
{
    if (port)
        tow_ref_put(&port->ref);
}
