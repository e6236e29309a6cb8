#include "backends/tcp/record_stream.h"

#include <stdlib.h>

struct record_stream {
    struct tow_stream base;
    struct tow_records *records;
};

static struct record_stream *whole(struct tow_stream *stream)
{
    return TOW_CONTAINER(stream, struct record_stream, base);
}

static void records_close(struct tow_stream *stream, struct tow_task *task)
{
    tow_records_destroy(whole(stream)->records);
    tow_task_close_fd(task, &stream->fd);
    free(whole(stream));
}

static ssize_t records_send(struct tow_stream *stream, const struct iovec *iov, size_t count)
{
    return tow_records_send(whole(stream)->records, iov, count);
}

static ssize_t records_receive(struct tow_stream *stream, const struct iovec *iov, size_t count,
                               bool streaming)
{
    return tow_records_receive(whole(stream)->records, iov, count, streaming);
}

static tow_status records_park(struct tow_stream *stream, struct tow_task *task, bool receiving,
                               bool sending)
{
    uint32_t events;
    if (!tow_records_rest(whole(stream)->records, receiving, sending, &events))
        return TOW_OK;
    tow_status status = tow_task_await_fd(task, stream->fd, events);
    return status == TOW_OK ? TOW_PENDING : status;
}

tow_status tow_record_stream_open(struct tow_records *records, struct tow_stream **out)
{
    static const struct tow_stream_kind kind = {
        .burst = TOW_RECORDS_BURST,
        .close = records_close,
        .send = records_send,
        .receive = records_receive,
        .park = records_park,
    };
    struct record_stream *stream = malloc(sizeof(*stream));
    if (!stream) {
        tow_records_destroy(records);
        return tow_fail_memory();
    }
    *stream = (struct record_stream){{&kind, records->fd, .use = &records->use}, records};
    *out = &stream->base;
    return TOW_OK;
}
