#include "backends/common/stream.h"

enum {
    BLANK_BYTES = 16384
};

void tow_flow_blank(struct tow_flow *flow, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++)
        flow->at[i].iov_base = NULL;
}

/* How many entries the next call takes; 0 if the first is blank. */
static size_t next_burst(const struct tow_flow *flow, const struct tow_stream *stream)
{
    size_t end = flow->first;
    for (uint64_t bytes = 0; end < flow->count && flow->at[end].iov_base; end++) {
        if (bytes >= stream->kind->burst && end + 1 < flow->count)
            break;
        bytes += flow->at[end].iov_len;
    }
    return end - flow->first;
}

static ssize_t consume(struct tow_flow *flow, ssize_t moved)
{
    for (size_t left = moved > 0 ? (size_t)moved : 0; left;) {
        struct iovec *entry = &flow->at[flow->first];
        size_t part = tow_min(left, entry->iov_len);
        if (entry->iov_base)
            entry->iov_base = (char *)entry->iov_base + part;
        entry->iov_len -= part;
        flow->first += entry->iov_len == 0;
        left -= part;
    }
    return moved;
}

ssize_t tow_flow_send(struct tow_flow *flow, struct tow_stream *stream)
{
    static char zeros[BLANK_BYTES];
    const struct iovec *first = &flow->at[flow->first];
    struct iovec blank = {zeros, tow_min(first->iov_len, sizeof(zeros))};
    size_t count = next_burst(flow, stream);
    return consume(flow, stream->kind->send(stream, count ? first : &blank, count ? count : 1));
}

ssize_t tow_flow_receive(struct tow_flow *flow, struct tow_stream *stream, bool streaming)
{
    char bin[BLANK_BYTES];
    const struct iovec *first = &flow->at[flow->first];
    struct iovec blank = {bin, tow_min(first->iov_len, sizeof(bin))};
    size_t count = next_burst(flow, stream);
    return consume(flow, count ? stream->kind->receive(stream, first, count, streaming)
                               : stream->kind->receive(stream, &blank, 1, false));
}
