#include "engines/wire/flow.h"

#include "base/copy.h"

#define GPU_POLL_NS (50 * TOW_US)

enum {
    BUFFER_BYTES = 262144,
    BLANK_BYTES = 16384
};

void tow_flow_reset(struct tow_flow *flow)
{
    if (flow->stage || flow->retiring) {
        tow_stage_give(&flow->stage);
        tow_stage_give(&flow->retiring);
    }
    if (flow->buffer)
        free(flow->buffer);
    flow->buffer = NULL;
    flow->fragile = false;
    flow->first = flow->count = flow->rows.length = 0;
}

static void retire_stage(struct tow_flow *flow)
{
    if (flow->stage)
        flow->retiring = flow->stage;
    flow->stage = NULL;
}

/* Gives the retiring stage back if its copies have ended, and returns their outcome. While they run
 * it returns TOW_OK. */
static tow_status poll_retiring(struct tow_flow *flow)
{
    if (tow_gpu()->poll(&flow->retiring->lead) == TOW_PENDING)
        return TOW_OK;
    tow_status status = tow_gpu()->poll(&flow->retiring->ticket);
    if (status == TOW_PENDING)
        return TOW_OK;
    tow_stage_give(&flow->retiring);
    return status;
}

void tow_flow_blank(struct tow_flow *flow, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++)
        flow->at[i].iov_base = NULL;
    retire_stage(flow);
}

/* Notes the outcome of a copy. After a failure, the staged or fragile entries become blank. */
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

/* When sending, the first TOW_STAGE_STEP bytes have an entry and a ticket of their own, the stage's
 * `lead`. They can then go out while the rest is still being copied. */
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
    tow_status status = tow_stage_fetch(stage, head);
    stage->lead = stage->ticket;
    stage->ticket = NULL;
    check_stage(flow, status == TOW_OK ? tow_stage_fetch(stage, bytes) : status);
}

void tow_flow_await(struct tow_flow *flow)
{
    if (flow->stage)
        check_stage(flow, tow_stage_wait(flow->stage, TOW_OK));
    if (flow->retiring)
        tow_fault_keep(&flow->fault, tow_stage_wait(flow->retiring, TOW_OK));
    tow_stage_give(&flow->retiring);
}

void tow_flow_discard(struct tow_flow *flow)
{
    flow->first = flow->count;
    retire_stage(flow);
    if (flow->retiring)
        poll_retiring(flow);
}

/* The copies that must end before the flow's next bytes can be sent, or NULL. */
static struct tow_ticket **awaited_copies(const struct tow_flow *flow)
{
    struct tow_stage *stage = flow->stage;
    if (stage && stage->lead)
        return &stage->lead;
    return stage && stage->ticket && flow->first > flow->staged ? &stage->ticket : NULL;
}

bool tow_flow_needs_gpu(const struct tow_flow *flow)
{
    return flow->retiring || awaited_copies(flow);
}

bool tow_flow_park(const struct tow_flow *flow, struct tow_task *task)
{
    bool waits = tow_flow_needs_gpu(flow);
    if (waits)
        tow_task_wake_at(task, tow_now() + GPU_POLL_NS);
    return waits;
}

/* Starts to copy received bytes to the GPU, once TOW_STAGE_STEP of them or the last have come. */
static void store_received(struct tow_flow *flow)
{
    struct tow_stage *stage = flow->stage;
    uint64_t landed = stage->size - flow->at[flow->staged].iov_len;
    bool all = landed == stage->size;
    if (!all && landed - stage->started < TOW_STAGE_STEP)
        return;
    check_stage(flow, tow_stage_store(stage, landed));
    if (all)
        retire_stage(flow);
}

/* How many entries to give the next call on the stream; 0 if the first entry is blank. */
static size_t next_burst(const struct tow_flow *flow, const struct tow_stream *stream)
{
    size_t end = flow->first;
    size_t stop = flow->rows.length && end < flow->rows.entry ? flow->rows.entry : flow->count;
    for (uint64_t bytes = 0; end < stop && flow->at[end].iov_base; end++) {
        if (bytes >= stream->kind->burst && end + 1 < flow->count)
            break;
        bytes += flow->at[end].iov_len;
    }
    return end - flow->first;
}

static ssize_t consume(struct tow_flow *flow, ssize_t moved)
{
    size_t left = moved > 0 ? (size_t)moved : 0, first = flow->first;
    for (; left && left >= flow->at[first].iov_len; first++) {
        left -= flow->at[first].iov_len;
        flow->at[first].iov_len = 0;
    }
    flow->first = first;
    if (left && flow->at[first].iov_base)
        flow->at[first].iov_base = (char *)flow->at[first].iov_base + left;
    if (left)
        flow->at[first].iov_len -= left;
    return moved;
}

/* Copies `size` bytes between the entries from `entry` on and the flow's buffer, into the buffer if
 * it `gathers`. The kernel makes the copy, so a missing page is only an error. */
static tow_status shuttle(struct tow_flow *flow, const struct iovec *entry, size_t size,
                          bool gathers)
{
    struct tow_move moves[TOW_FLOW_ENTRIES];
    size_t count = 0;
    for (size_t at = 0, part; at < size; at += part, entry++) {
        part = tow_min(entry->iov_len, size - at);
        moves[count++] = gathers ? (struct tow_move){flow->buffer + at, entry->iov_base, part}
                                 : (struct tow_move){entry->iov_base, flow->buffer + at, part};
    }
    return tow_copy_checked(moves, count);
}

static uint64_t bytes_of(const struct tow_flow *flow, size_t begin, size_t end)
{
    uint64_t bytes = 0;
    for (size_t i = begin; i < end; i++)
        bytes += flow->at[i].iov_len;
    return bytes;
}

tow_status tow_flow_copy_fragile(struct tow_flow *flow, size_t begin)
{
    uint64_t bytes = bytes_of(flow, begin, flow->count);
    flow->buffer = malloc(bytes);
    tow_status status =
        flow->buffer ? shuttle(flow, &flow->at[begin], bytes, true) : tow_fail_memory();
    flow->count = begin;
    if (status == TOW_OK)
        tow_flow_add(flow, flow->buffer, bytes);
    return status;
}

static ssize_t call(struct tow_stream *stream, const struct iovec *iov, size_t count, bool sending)
{
    return sending ? stream->kind->send(stream, iov, count)
                   : stream->kind->receive(stream, iov, count, false);
}

static ssize_t move_by_buffer(struct tow_flow *flow, struct tow_stream *stream, size_t count,
                              bool sending, tow_status *status)
{
    if (!flow->buffer && !(flow->buffer = malloc(BUFFER_BYTES)))
        return -ENOMEM;
    const struct iovec *first = &flow->at[flow->first];
    size_t end = tow_min(flow->first + count, flow->staged_end);
    struct iovec whole = {flow->buffer, tow_min(bytes_of(flow, flow->first, end), BUFFER_BYTES)};
    if (sending)
        *status = shuttle(flow, first, whole.iov_len, true);
    ssize_t moved = *status == TOW_OK ? call(stream, &whole, 1, sending) : 0;
    if (!sending && moved > 0)
        *status = shuttle(flow, first, (size_t)moved, false);
    return moved;
}

/* Whether the next `count` entries include fragile ones that are not blank. */
static bool meets_fragile(const struct tow_flow *flow, size_t count)
{
    return flow->fragile && count && flow->first < flow->staged_end;
}

static ssize_t move_fragile(struct tow_flow *flow, struct tow_stream *stream, size_t count,
                            bool sending)
{
    tow_status status = TOW_OK;
    stream->fragile = stream->kind->takes_fragile;
    ssize_t moved = stream->fragile ? call(stream, &flow->at[flow->first], count, sending)
                                    : move_by_buffer(flow, stream, count, sending, &status);
    stream->fragile = false;
    if (moved == -EFAULT) {
        moved = 0;
        status = tow_fail(TOW_ERR_IO, "in the blocks from %p on, " TOW_UNBACKED,
                          flow->at[tow_max(flow->first, flow->staged)].iov_base);
    }
    if (status != TOW_OK)
        check_stage(flow, status);
    return consume(flow, moved);
}

static bool is_at_rows(const struct tow_flow *flow)
{
    return flow->rows.length && flow->first == flow->rows.entry && flow->at[flow->first].iov_base;
}

/* The rest of a row that has been begun moves by itself. */
static ssize_t move_rows(struct tow_flow *flow, struct tow_stream *stream, bool sending,
                         bool streaming)
{
    struct iovec *entry = &flow->at[flow->first];
    size_t length = flow->rows.length, begun = entry->iov_len % length;
    struct iovec row = {entry->iov_base, begun ? begun : length};
    stream->rows = (tow_repeat){flow->rows.stride, begun ? 1 : entry->iov_len / length};
    ssize_t moved = sending ? stream->kind->send(stream, &row, 1)
                            : stream->kind->receive(stream, &row, 1, streaming);
    stream->rows.count = 0;
    if (moved <= 0)
        return moved;
    size_t passed = length - row.iov_len + (size_t)moved; /* from the start of the row */
    entry->iov_base = tow_pointer((uintptr_t)row.iov_base - (length - row.iov_len) +
                                  passed / length * flow->rows.stride + passed % length);
    entry->iov_len -= (size_t)moved;
    flow->first += !entry->iov_len;
    return moved;
}

ssize_t tow_flow_send(struct tow_flow *flow, struct tow_stream *stream)
{
    static char zeros[BLANK_BYTES];
    if (flow->retiring) /* its bytes are not sent, so its outcome does not matter */
        poll_retiring(flow);
    struct tow_ticket **awaited = awaited_copies(flow);
    tow_status copied = awaited ? tow_gpu()->poll(awaited) : TOW_OK;
    if (copied < 0)
        check_stage(flow, copied);
    if (copied != TOW_OK || flow->first == flow->count)
        return 0;
    if (is_at_rows(flow))
        return move_rows(flow, stream, true, false);
    const struct iovec *first = &flow->at[flow->first];
    struct iovec blank = {zeros, tow_min(first->iov_len, sizeof(zeros))};
    size_t count = next_burst(flow, stream);
    if (meets_fragile(flow, count))
        return move_fragile(flow, stream, count, true);
    if (flow->stage && flow->stage->ticket)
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
    if (flow->retiring)
        tow_fault_keep(&flow->fault, poll_retiring(flow));
    if (flow->first == flow->count)
        return 0;
    if (is_at_rows(flow))
        return move_rows(flow, stream, false, streaming);
    const struct iovec *first = &flow->at[flow->first];
    struct iovec blank = {bin, tow_min(first->iov_len, sizeof(bin))};
    size_t count = next_burst(flow, stream);
    if (meets_fragile(flow, count))
        return move_fragile(flow, stream, count, false);
    ssize_t moved =
        consume(flow, count ? stream->kind->receive(stream, first, count, streaming && !flow->stage)
                            : stream->kind->receive(stream, &blank, 1, false));
    if (flow->stage && moved > 0)
        store_received(flow);
    return moved;
}
