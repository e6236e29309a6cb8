#include "backends/shm/process.h"

#include "base/linux.h"
#include "base/os.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

struct tow_process tow_process_of(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return (struct tow_process){0};
    return (struct tow_process){peer.pid, peer.uid == geteuid()};
}

int tow_process_open(int socket)
{
    int fd;
    socklen_t size = sizeof(fd);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &fd, &size) != 0)
        fd = (int)syscall(SYS_pidfd_open, tow_process_of(socket).pid, 0);
    if (tow_fd_is_reserved(fd))
        tow_close(&fd);
    return fd;
}

bool tow_process_lives(int socket, int pidfd)
{
    struct pollfd both[] = {{socket, POLLRDHUP, 0}, {pidfd, POLLIN, 0}};
    int ready;
    do
        ready = poll(both, 2, 0);
    while (ready < 0 && errno == EINTR);
    return ready <= 0;
}

tow_status tow_process_await(struct tow_task *task, int socket, int pidfd)
{
    tow_status status = tow_task_await_fd(task, socket, EPOLLIN);
    return status == TOW_OK && pidfd >= 0 ? tow_task_await_fd(task, pidfd, EPOLLIN) : status;
}
