#include "backends/common/stream.h"

enum {
    BLANK_BYTES = 16384
};

void tow_flow_blank(struct tow_flow *flow, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++)
        flow->at[i].iov_base = NULL;
    tow_stage_give(&flow->stage);
}

static void check_stage(struct tow_flow *flow, tow_status status)
{
    tow_fault_keep(&flow->fault, status);
    if (flow->fault.status != TOW_OK)
        tow_flow_blank(flow, flow->staged, flow->staged_end);
}

void tow_flow_stage(struct tow_flow *flow, const struct tow_region *region, uint64_t address,
                    uint64_t length)
{
    if (!flow->stage && flow->fault.status == TOW_OK)
        tow_fault_keep(&flow->fault, tow_stage_take(region, &flow->stage));
    if (flow->stage)
        tow_stage_add(flow->stage, region, address, length);
}

/* Only the first step is waited for. The rest is copied while that is sent. */
void tow_flow_add_staged(struct tow_flow *flow, uint64_t bytes, bool sending)
{
    struct tow_stage *stage = flow->stage;
    uint64_t head = sending ? tow_min(bytes, TOW_STAGE_STEP) : bytes;
    flow->staged = flow->count;
    tow_flow_add(flow, stage ? stage->bytes : NULL, head);
    tow_flow_add(flow, stage ? stage->bytes + head : NULL, bytes - head);
    flow->staged_end = flow->count;
    if (!stage || !sending)
        return;
    tow_status status = tow_stage_wait(stage, tow_stage_fetch(stage, head));
    check_stage(flow, status == TOW_OK ? tow_stage_fetch(stage, bytes) : status);
}

void tow_flow_await(struct tow_flow *flow)
{
    if (flow->stage)
        check_stage(flow, tow_stage_wait(flow->stage, TOW_OK));
}

static void store_received(struct tow_flow *flow)
{
    struct tow_stage *stage = flow->stage;
    uint64_t landed = stage->size - flow->at[flow->staged].iov_len;
    bool all = landed == stage->size;
    if (!all && landed - stage->started < TOW_STAGE_STEP)
        return;
    tow_status status = tow_stage_store(stage, landed);
    check_stage(flow, all ? tow_stage_wait(stage, status) : status);
    if (all)
        tow_stage_give(&flow->stage);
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
    if (flow->stage && flow->stage->queue && flow->first > flow->staged) {
        tow_flow_await(flow);
        if (flow->fault.status != TOW_OK)
            return 0;
    }
    const struct iovec *first = &flow->at[flow->first];
    struct iovec blank = {zeros, tow_min(first->iov_len, sizeof(zeros))};
    size_t count = next_burst(flow, stream);
    if (flow->stage && flow->stage->queue)
        count = tow_min(count, flow->staged + 1 - flow->first);
    ssize_t moved =
        consume(flow, stream->kind->send(stream, count ? first : &blank, count ? count : 1));
    if (flow->stage && flow->first >= flow->staged_end)
        tow_stage_give(&flow->stage);
    return moved;
}

ssize_t tow_flow_receive(struct tow_flow *flow, struct tow_stream *stream, bool streaming)
{
    char bin[BLANK_BYTES];
    const struct iovec *first = &flow->at[flow->first];
    struct iovec blank = {bin, tow_min(first->iov_len, sizeof(bin))};
    size_t count = next_burst(flow, stream);
    ssize_t moved =
        consume(flow, count ? stream->kind->receive(stream, first, count, streaming && !flow->stage)
                            : stream->kind->receive(stream, &blank, 1, false));
    if (flow->stage && moved > 0)
        store_received(flow);
    return moved;
}
