#include "engines/wire/server.h"

#include "base/log.h"
#include "base/os.h"
#include "engines/wire/portions.h"

enum {
    STEP_BYTES = 8192 /* a step that has moved this much ends */
};

enum phase {
    READ_HEADER,
    READ_SPANS,
    READ_BATCH,
    READ_BYTES,
    SEND_REPLY
};

/* The target's state for one stream. Only the loop holds a reference to it. */
struct session {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_wire_server *server;
    struct tow_seat seat;
    struct tow_served *served;
    uint64_t initiator;
    bool is_scoped; /* the initiator has proved no more than that it holds some scope's blob */
    uint8_t left;   /* that of the last frame */

    char name[TOW_NAME_MAX + 1];

    struct tow_stream *stream;
    enum phase phase;
    struct tow_frame frame;
    struct tow_reply opening, closing;
    uint64_t checked_at;    /* what hold_regions() gave when the spans were last checked */
    struct tow_fence fence; /* as it was then */
    bool touches_memory;
    bool fragile;                /* some of the portion's memory is fragile */
    struct tow_paging paging[2]; /* for the frames that READ, and those that WRITE */
    uint64_t fault_ns;           /* that no reply has reported yet */
    void *batch;
    struct tow_portions portions;
    struct tow_flow flow;
    size_t payload, payload_end; /* the flow's entries for the portion's bytes */
};

static void expect(struct session *session, enum phase phase, void *bytes, size_t size)
{
    session->phase = phase;
    session->touches_memory = false;
    tow_flow_reset(&session->flow);
    tow_flow_add(&session->flow, bytes, size);
}

/* A READ's closing reply goes out with its bytes, so it reports the faults of the frames before. */
static void report_faults(struct session *session)
{
    if (session->closing.status == TOW_OK && session->frame.spans)
        session->closing.fault_ns = session->fault_ns;
    session->fault_ns = 0;
}

static void reply(struct session *session)
{
    if (session->closing.status == TOW_ERR_FENCED) /* reading the refused WRITE took time */
        session->closing.fence_age = tow_fence_age(session->fence);
    expect(session, SEND_REPLY, &session->closing, sizeof(session->closing));
}

static tow_status check_key(const struct session *session)
{
    struct tow_services *services = session->server->services;
    const struct tow_scope_key *key = tow_portions_key(&session->portions);
    if (key)
        return services->check_key(services, key, session->frame.kind == TOW_FRAME_WRITE);
    return session->is_scoped ? TOW_ERR_DENIED : TOW_OK;
}

static bool is_within(const struct tow_span *span, const struct tow_access *allowed)
{
    uint64_t end = span->address + tow_span_length(span);
    return span->serial_and_length >> TOW_SPAN_LENGTH_BITS == allowed->serial &&
           span->address >= allowed->start && end <= allowed->end && end > span->address;
}

/* Checks one span and its `rows`, if they have a count. Sets `allowed` to all of the region that
 * allows them. */
static tow_status widen(struct session *session, const struct tow_span *span, tow_repeat rows,
                        struct tow_access *allowed)
{
    struct tow_services *services = session->server->services;
    const struct tow_scope_key *key = tow_portions_key(&session->portions);
    uint64_t last = span->address + (rows.count ? (rows.count - 1) * rows.stride : 0);
    *allowed = (struct tow_access){.type = (tow_memory)session->frame.memory,
                                   .domain = session->server->route->backend->id,
                                   .serial = span->serial_and_length >> TOW_SPAN_LENGTH_BITS,
                                   .start = span->address,
                                   .end = last + tow_span_length(span),
                                   .write = session->frame.kind == TOW_FRAME_WRITE,
                                   .scope = key ? key->number : 0};
    tow_status status = services->check(services, allowed);
    session->fragile |= status == TOW_OK && allowed->region->facts.fragile;
    return status;
}

/* Checks the portion against the fence and the regions, which must be held. With `stages`, it also
 * gives each span a place in the flow's stage. */
static struct tow_reply check_spans(struct session *session, bool stages)
{
    struct tow_services *services = session->server->services;
    const struct tow_portions *portions = &session->portions;
    struct tow_fence fence = session->fence = services->fence_of(services, session->name);
    if (!portions->count)
        return (struct tow_reply){TOW_OK, 0};
    if (tow_fence_stops(fence.number, session->frame.after_fence))
        return (struct tow_reply){TOW_ERR_FENCED, 0, fence.number, {tow_fence_age(fence)}};
    tow_status status = check_key(session);
    if (status != TOW_OK)
        return (struct tow_reply){status, portions->spans->address};
    struct tow_access allowed = {.start = 1};
    for (const struct tow_span *span = portions->spans, *end = span + portions->count; span < end;
         span++) {
        if (!is_within(span, &allowed) &&
            (status = widen(session, span, portions->rows, &allowed)) != TOW_OK)
            return (struct tow_reply){status, span->address};
        if (!tow_region_has_bytes(allowed.region, span->address, tow_span_length(span)))
            return (struct tow_reply){TOW_ERR_DENIED, span->address};
        if (stages)
            tow_flow_stage(&session->flow, allowed.region, span->address, tow_span_length(span));
    }
    return (struct tow_reply){TOW_OK, 0};
}

/* Lets the rest of the frame pass without touching its memory. `why` becomes the closing reply. */
static void let_go(struct session *session, struct tow_reply why)
{
    tow_flow_blank(&session->flow, session->payload, session->payload_end);
    session->touches_memory = false;
    session->closing = why;
}

static void note_copy_fault(struct session *session)
{
    struct tow_fault *fault = &session->flow.fault;
    if (fault->status == TOW_OK)
        return;
    tow_log(TOW_LOG_WARN, "a request from \"%.100s\" fails: %s", session->name, fault->message);
    session->closing =
        (struct tow_reply){TOW_ERR_IO, session->fragile ? session->portions.spans->address : 0};
    fault->status = TOW_OK;
}

/* With the regions held. Whether the next portion can be rows that are checked and moved as one. */
static bool has_plain_rows(struct session *session)
{
    const struct tow_strided_span *next = tow_portions_peek_rows(&session->portions);
    struct tow_access allowed;
    return next && session->stream->kind->takes_rows && session->frame.memory == TOW_MEM_HOST &&
           widen(session, &next->first, (tow_repeat){next->stride, next->count}, &allowed) ==
               TOW_OK &&
           !allowed.region->pattern && !allowed.region->facts.fragile;
}

/* Checks the next portion, and adds its bytes to the flow if it may move. */
static void add_portion(struct session *session)
{
    struct tow_services *services = session->server->services;
    struct tow_portions *portions = &session->portions;
    bool reads = session->frame.kind == TOW_FRAME_READ;
    bool stages = session->frame.memory == TOW_MEM_CUDA;
    session->checked_at = services->hold_regions(services);
    uint64_t bytes =
        (has_plain_rows(session) ? tow_portions_next_rows : tow_portions_next)(portions);
    session->fragile = false;
    session->closing = check_spans(session, stages);
    bool allowed = session->closing.status == TOW_OK;
    stages &= allowed;
    if (stages && !reads)
        session->seat.stores_to_gpu = true;
    if (stages)
        tow_flow_add_staged(&session->flow, bytes, reads);
    else
        tow_stage_give(&session->flow.stage);
    services->release_regions(services);
    if (!allowed) {
        tow_flow_add(&session->flow, NULL, bytes);
        return;
    }
    if (portions->rows.count)
        tow_flow_add_rows(&session->flow, tow_pointer(portions->spans->address),
                          tow_span_length(portions->spans), portions->rows);
    for (uint32_t i = 0; !stages && !portions->rows.count && i < portions->count; i++)
        tow_flow_add(&session->flow, tow_pointer(portions->spans[i].address),
                     tow_span_length(&portions->spans[i]));
    if (session->fragile)
        tow_flow_mark_fragile(&session->flow, session->payload);
    /* A staged READ has started all its copies, and deregistration waits for those. So it needs no
     * more checks. */
    session->touches_memory = !(stages && reads);
}

/* Starts to move the frame's next portion. After a failure, that is all the rest, as blanks. */
static void start_portion(struct session *session, bool is_first)
{
    bool reads = session->frame.kind == TOW_FRAME_READ;
    expect(session, reads ? SEND_REPLY : READ_BYTES, &session->opening,
           reads && is_first ? sizeof(session->opening) : 0);
    session->payload = session->flow.count;
    if (is_first || session->closing.status == TOW_OK)
        add_portion(session);
    else
        tow_flow_add(&session->flow, NULL, tow_portions_skip(&session->portions));
    session->payload_end = session->flow.count;
    if (reads && is_first && session->closing.status != TOW_OK) {
        tow_portions_skip(&session->portions);
        reply(session);
        return;
    }
    if (reads && !session->portions.left) {
        report_faults(session);
        tow_flow_add(&session->flow, &session->closing, sizeof(session->closing));
    }
    note_copy_fault(session);
}

static int start_frame(struct session *session)
{
    struct tow_frame *frame = &session->frame;
    struct tow_services *services = session->server->services;
    if (frame->left && frame->left != session->left)
        services->dismiss(services, frame->left, session->initiator);
    session->left = frame->left;

    bool notifies = frame->kind == TOW_FRAME_NOTIFY || frame->kind == TOW_FRAME_NOTIFY_AGAIN;
    if (notifies && frame->spans == 0 && frame->bytes <= TOW_BATCH_BYTES) {
        session->batch = malloc(tow_max(frame->bytes, 1));
        expect(session, READ_BATCH, session->batch, frame->bytes);
        return 0;
    }
    bool is_strided = frame->kind & TOW_FRAME_STRIDED;
    frame->kind &= (uint8_t)~TOW_FRAME_STRIDED;
    if (frame->kind != TOW_FRAME_READ && frame->kind != TOW_FRAME_WRITE)
        return -EPROTO;
    struct iovec listing;
    int error = tow_portions_expect(&session->portions, frame, is_strided, &listing);
    if (!error)
        expect(session, READ_SPANS, listing.iov_base, listing.iov_len);
    return error;
}

static void acknowledge(void *arg)
{
    struct session *session = arg;
    tow_flow_send(&session->flow, session->stream); /* a failure shows again on the next step */
}

/* Under the seat's write lock. */
static tow_status deliver_once(struct session *session)
{
    struct tow_services *services = session->server->services;
    const struct tow_frame *frame = &session->frame;
    if (session->seat.superseded)
        return TOW_ERR_CANCELED;
    /* A striper numbers its batches itself, and the inbox knows which have arrived. */
    bool is_repeat = frame->kind == TOW_FRAME_NOTIFY_AGAIN;
    if (is_repeat && session->seat.link && session->batch)
        tow_preamble_mark_repeat(session->batch, frame->bytes);
    tow_status status = is_repeat && !session->seat.link
                            ? tow_roster_recall(&session->seat, frame->batch_id)
                            : TOW_PENDING;
    if (status != TOW_PENDING)
        return status;
    status = session->batch ? services->deliver(services, session->name, session->batch,
                                                frame->bytes, acknowledge, session)
                            : TOW_ERR_NO_MEMORY;
    tow_roster_note(&session->seat, frame->batch_id, status == TOW_OK);
    return status;
}

static void dismiss_link(void *arg, unsigned link, uint64_t generation)
{
    tow_roster_dismiss(&((struct session *)arg)->seat, link, generation);
}

static bool is_down(void *arg, uint16_t nic)
{
    const struct tow_wire_server *server = ((struct session *)arg)->server;
    return server->is_down && server->is_down(nic);
}

static void deliver(struct session *session)
{
    static const struct tow_preamble_hooks hooks = {dismiss_link, is_down};
    session->closing = (struct tow_reply){TOW_OK, 0};
    reply(session);
    tow_status status =
        session->batch ? tow_preamble_obey(session->batch, session->frame.bytes, &hooks, session)
                       : TOW_OK;
    pthread_mutex_lock(&session->seat.write_lock);
    status = status == TOW_OK ? deliver_once(session) : status;
    pthread_mutex_unlock(&session->seat.write_lock);
    session->closing.status = status;
    free(session->batch);
    session->batch = NULL;
}

static void count_served(struct session *session, tow_direction direction)
{
    if (session->closing.status == TOW_OK)
        tow_count_up(&session->served->bytes[direction], session->frame.bytes);
}

static int next_phase(struct session *session)
{
    if (session->portions.left) {
        start_portion(session, false);
        return 0;
    }
    switch (session->phase) {
    case READ_HEADER:
        return start_frame(session);
    case READ_SPANS:
        if (!tow_portions_begin(&session->portions, &session->frame))
            return -EPROTO;
        start_portion(session, true);
        break;
    case READ_BATCH:
        deliver(session);
        break;
    case READ_BYTES:
        if (session->seat.stores_to_gpu)
            session->seat.stores_to_gpu = false;
        count_served(session, TOW_WRITE);
        report_faults(session);
        reply(session);
        break;
    case SEND_REPLY:
        if (session->frame.kind == TOW_FRAME_READ)
            count_served(session, TOW_READ);
        expect(session, READ_HEADER, &session->frame, sizeof(session->frame));
        break;
    }
    return 0;
}

static ssize_t move(struct session *session)
{
    if (session->phase == SEND_REPLY)
        return tow_flow_send(&session->flow, session->stream);
    return tow_flow_receive(&session->flow, session->stream,
                            session->phase == READ_BYTES && session->frame.streaming);
}

/* As move(), for bytes of registered memory. It holds the regions for this one step, and first
 * checks the spans again if any region or fence has changed. */
static ssize_t move_registered(struct session *session)
{
    struct tow_services *services = session->server->services;
    pthread_mutex_lock(&session->seat.write_lock);
    uint64_t version = services->hold_regions(services);
    /* Once the last byte is out the answer is settled, and may be partly sent. */
    if (version != session->checked_at && session->flow.first < session->payload_end) {
        struct tow_reply verdict = check_spans(session, false);
        session->checked_at = version;
        if (verdict.status != TOW_OK)
            let_go(session, verdict);
    }
    if (session->seat.superseded && session->frame.kind == TOW_FRAME_WRITE)
        let_go(session, (struct tow_reply){TOW_ERR_CANCELED, 0});
    bool is_timed = session->frame.bytes > TOW_SMALL_BYTES;
    uint64_t began_at = is_timed ? tow_paging_begin() : 0;
    ssize_t moved = move(session);
    if (is_timed && moved >= 0)
        session->fault_ns += tow_paging_end(&session->paging[session->phase == READ_BYTES],
                                            began_at, (uint64_t)moved)
                                 .fault_ns;
    services->release_regions(services);
    pthread_mutex_unlock(&session->seat.write_lock);
    return moved;
}

static void hang_up(struct session *session, int error)
{
    if (error != ECONNRESET && error != EPIPE) {
        tow_set_errno(error, "closed the connection from \"%.100s\"", session->name);
        tow_log(TOW_LOG_WARN, "%s", tow_last_error());
    }
    pthread_mutex_lock(&session->seat.write_lock);
    session->seat.fd = -1;
    pthread_mutex_unlock(&session->seat.write_lock);
    session->stream->kind->close(session->stream, &session->task);
    session->stream = NULL;
    session->server->services->connections--;
}

/* Returns the bytes moved, or a negative errno. */
static ssize_t advance(struct session *session)
{
    ssize_t moved = session->touches_memory ? move_registered(session) : move(session);
    note_copy_fault(session);
    int error = moved < 0 ? (int)moved : 0;
    while (!error && tow_flow_done(&session->flow))
        error = next_phase(session);
    return error ? error : moved;
}

/* A small frame is read and answered in one step. */
static enum tow_step step(struct tow_task *task)
{
    struct session *session = TOW_CONTAINER(task, struct session, task);
    if (!session->stream)
        return TOW_STEP_IDLE;
    ssize_t moved, total = 0;
    do
        total += moved = advance(session);
    while (moved > 0 && total < STEP_BYTES && session->phase != READ_HEADER);
    if (moved < 0) {
        hang_up(session, (int)-moved);
        return TOW_STEP_IDLE;
    }
    return total ? TOW_STEP_BUSY : TOW_STEP_POLL;
}

static void rest(struct tow_task *task)
{
    struct session *session = TOW_CONTAINER(task, struct session, task);
    if (session->phase == READ_HEADER)
        session->fault_ns = 0; /* the next frame is probably another request's */
}

static bool park(struct tow_task *task)
{
    struct session *session = TOW_CONTAINER(task, struct session, task);
    /* The poll's timer keeps a closed session alive until its GPU copies have ended. */
    if (!session->stream)
        tow_flow_discard(&session->flow);
    if (tow_flow_park(&session->flow, task) || !session->stream)
        return true;
    rest(task);
    bool sending = session->phase == SEND_REPLY;
    tow_status status = session->stream->kind->park(session->stream, task, !sending, sending);
    if (status < 0)
        hang_up(session, ENOMEM);
    return status == TOW_PENDING;
}

static void destroy(struct tow_ref *ref)
{
    struct session *session = TOW_CONTAINER(ref, struct session, ref);
    tow_flow_reset(&session->flow); /* first: a successor learns of GPU copies only by the seat */
    tow_roster_leave(&session->seat);
    if (session->stream)
        session->stream->kind->close(session->stream, NULL);
    session->server->services->close_served(session->served);
    tow_portions_destroy(&session->portions);
    free(session->batch);
    free(session);
}

void tow_wire_serve(void *arg, int fd, const struct tow_hello *hello)
{
    struct tow_wire_server *server = arg;
    struct session *session = hello->purpose == TOW_FOR_WIRE ? calloc(1, sizeof(*session)) : NULL;
    bool joined = session && tow_roster_join(&server->roster, hello, fd, &session->seat) == TOW_OK;
    if (!joined || server->kind->open(server->kind, fd, hello, false, &session->stream) != TOW_OK) {
        if (joined)
            tow_roster_leave(&session->seat);
        tow_close(&fd);
        free(session);
        return;
    }
    server->services->connections++;
    tow_ref_init(&session->ref, destroy);
    tow_task_init(&session->task, server->services->loop, &session->ref, step, park);
    session->task.rest = rest;
    session->server = server;
    session->served = server->services->open_served(server->services, hello->name, server->route);
    session->initiator = hello->initiator;
    session->is_scoped = hello->is_scoped;
    tow_text_copy(session->name, sizeof(session->name), hello->name);
    expect(session, READ_HEADER, &session->frame, sizeof(session->frame));
    tow_task_wake(&session->task);
    tow_ref_put(&session->ref);
}

void tow_wire_server_init(struct tow_wire_server *server, struct tow_services *services,
                          const struct tow_stream_kind *kind, const struct tow_route *route)
{
    *server =
        (struct tow_wire_server){services, kind, route, {services, PTHREAD_MUTEX_INITIALIZER}};
}
