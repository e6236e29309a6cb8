#include "engines/wire/stream.h"

#include "base/copy.h"
#include "base/error.h"

#include <sys/epoll.h>

struct socket_stream {
    struct tow_stream stream;
    struct tow_socket_use use;
};

static tow_status socket_open(const struct tow_stream_kind *kind, int fd,
                              const struct tow_hello *hello, bool initiator,
                              struct tow_stream **stream)
{
    struct socket_stream *socket = malloc(sizeof(*socket));
    if (!socket)
        return tow_fail_memory();
    *socket = (struct socket_stream){{&tow_socket_stream, fd, .use = &socket->use}};
    *stream = &socket->stream;
    return TOW_OK;
}

static void socket_close(struct tow_stream *stream, struct tow_task *task)
{
    tow_task_close_fd(task, &stream->fd);
    free(stream);
}

static ssize_t socket_send(struct tow_stream *stream, const struct iovec *iov, size_t count)
{
    struct socket_stream *socket = TOW_CONTAINER(stream, struct socket_stream, stream);
    if (socket->use.last_sent > 0)
        tow_touch_pages(iov, count);
    return tow_socket_note_sent(&socket->use, tow_socket_send(stream->fd, iov, count));
}

static ssize_t socket_receive(struct tow_stream *stream, const struct iovec *iov, size_t count,
                              bool streaming)
{
    struct socket_stream *socket = TOW_CONTAINER(stream, struct socket_stream, stream);
    if (socket->use.last_received > 0)
        tow_touch_pages(iov, count);
    return tow_socket_note_received(&socket->use, tow_socket_receive(stream->fd, iov, count));
}

static tow_status socket_park(struct tow_stream *stream, struct tow_task *task, bool receiving,
                              bool sending)
{
    return tow_pend_on_fd(task, stream->fd, (receiving ? EPOLLIN : 0) | (sending ? EPOLLOUT : 0));
}

const struct tow_stream_kind tow_socket_stream = {
    .burst = 512 * TOW_KIB,
    .takes_fragile = true,
    .open = socket_open,
    .close = socket_close,
    .send = socket_send,
    .receive = socket_receive,
    .park = socket_park,
};
