#include "engines/rma/session.h"

#include "base/copy.h"
#include "engines/rma/index.h"

#define SILENCE_NS (20 * TOW_MS) /* the least time between two LANDEDs that answer no FLUSH */

/* The memory that a frame's spans stand for. */
struct stretches {
    struct tow_rma_part parts[TOW_RMA_SPANS_MAX];
    size_t count;
    bool fragile;
};

struct tow_rma_session *tow_rma_session_find(const struct tow_ranges *sessions, uint64_t id)
{
    struct tow_range *node = tow_index_find(sessions, id);
    return node ? TOW_CONTAINER(node, struct tow_rma_session, by_id) : NULL;
}

void tow_rma_session_end_soon(struct tow_rma_session *session)
{
    session->over = true;
    tow_chain_move(session->needy, &session->in_needy);
}

void tow_rma_answer(struct tow_rma_worker *worker, const struct tow_rma_message *message,
                    enum tow_rma_verb verb, tow_status status)
{
    struct tow_rma_header header = {verb, status, message->header.session, message->header.number};
    const char *cause = status == TOW_OK ? "" : tow_last_error();
    tow_rma_send(worker, message->reply, &header, cause, strlen(cause));
}

static tow_status malformed(void)
{
    return tow_fail(TOW_ERR_BAD_DATA, "a frame is malformed");
}

static tow_status read_spans(struct tow_rma_leases *leases, const struct tow_rma_session *session,
                             struct tow_reader *in, bool write, struct stretches *out)
{
    struct tow_rma_spans spans;
    const struct tow_region *regions[TOW_RMA_SPANS_MAX];
    tow_status status = tow_rma_spans_read(&spans, in);
    if (status == TOW_OK)
        status =
            tow_rma_leases_check(leases, &session->borrower, &spans, TOW_MEM_HOST, write, regions);
    for (; status == TOW_OK && out->count < spans.count; out->count++) {
        const struct tow_rma_span *span = &spans.at[out->count];
        out->parts[out->count] = (struct tow_rma_part){tow_pointer(span->address), span->length};
        out->fragile |= regions[out->count]->facts.fragile;
    }
    return status;
}

/* Fails one request, with this thread's last error. The session goes on. */
static void report(struct tow_rma_worker *worker, const struct tow_rma_message *message,
                   enum tow_rma_verb verb, uint64_t number)
{
    struct tow_rma_header header = {verb, TOW_ERR_IO, message->header.session, number};
    tow_rma_send(worker, message->reply, &header, tow_last_error(), strlen(tow_last_error()));
}

static tow_status store(struct tow_rma_worker *worker, const struct tow_rma_session *session,
                        const struct tow_rma_message *put, const struct stretches *memory,
                        struct tow_reader in)
{
    const struct tow_rma_part *parts = memory->parts;
    struct tow_move moves[TOW_RMA_SPANS_MAX];
    size_t bytes = in.size;
    for (size_t i = 0; i < memory->count; i++)
        moves[i] = (struct tow_move){.to = parts[i].buffer,
                                     .from = (const char *)tow_get_part(&in, parts[i].length).data,
                                     .size = parts[i].length};
    if (!tow_reader_done(&in))
        return malformed();
    tow_status status = tow_copy_safely(moves, memory->count, put->header.status, memory->fragile);
    if (status == TOW_OK)
        tow_count_up(&session->served->bytes[TOW_WRITE], bytes);
    /* An initiator of revision 0 would take LANDED for done. */
    if (status == TOW_OK || !session->borrower.revision)
        return status;
    report(worker, put, TOW_RMA_PUT_FAILED, put->header.number);
    return TOW_OK;
}

/* Answers a FETCH with as many DATA frames as its bytes need. */
static tow_status send_data(struct tow_rma_worker *worker, struct tow_rma_session *session,
                            const struct tow_rma_message *fetch, struct stretches *memory)
{
    struct tow_rma_part *parts = memory->parts;
    size_t count = memory->count;
    struct tow_rma_header header = {
        .verb = TOW_RMA_DATA, .session = fetch->header.session, .number = fetch->header.number};
    for (size_t next = 0; next < count;) {
        struct tow_rma_part cut[TOW_RMA_SPANS_MAX];
        struct tow_rma_frame frame = {
            .owner = &session->parcels, .parts = cut, .fragile = memory->fragile};
        uint64_t room = worker->frame_size;
        for (; room && next < count; next += !parts[next].length) {
            size_t length = tow_min(room, parts[next].length);
            if (frame.count && length < parts[next].length && length < worker->frame_size / 8)
                break;
            cut[frame.count++] = (struct tow_rma_part){parts[next].buffer, length};
            parts[next].buffer = (char *)parts[next].buffer + length;
            parts[next].length -= length;
            room -= length;
        }
        tow_status result = tow_rma_send_frame(worker, fetch->reply, &header, &frame);
        if (result == TOW_ERR_IO) {
            report(worker, fetch, TOW_RMA_FETCH_FAILED, header.number);
            break;
        }
        if (result != TOW_OK)
            return tow_fail(TOW_ERR_PEER_LOST, "it cannot send: %s", tow_last_error());
        tow_count_up(&session->served->bytes[TOW_READ], worker->frame_size - room);
        header.number += worker->frame_size - room;
    }
    return TOW_OK;
}

/* A driver may reorder messages that it has to split, so a FLUSH is answered only when no frame is
 * missing. Meanwhile the initiator is told that frames arrive, since a slow link may hold seconds
 * of them. */
static void count_frame(struct tow_rma_worker *worker, struct tow_rma_session *session,
                        const struct tow_rma_message *message)
{
    session->highest_frame = tow_max(session->highest_frame, message->header.number);
    session->flush_wanted |= message->header.verb == TOW_RMA_FLUSH;
    bool flushed = ++session->frames == session->highest_frame && session->flush_wanted;
    uint64_t now = tow_now();
    if (!flushed && now < session->answered_at + SILENCE_NS)
        return;
    session->flush_wanted &= !flushed;
    session->answered_at = now;
    struct tow_rma_header header = {.verb = TOW_RMA_LANDED,
                                    .session = message->header.session,
                                    .number = flushed ? session->frames : 0};
    tow_rma_send(worker, message->reply, &header, NULL, 0);
}

tow_status tow_rma_session_serve(struct tow_rma_worker *worker, struct tow_rma_leases *leases,
                                 struct tow_rma_session *session,
                                 const struct tow_rma_message *message)
{
    struct tow_reader in = message->payload;
    struct stretches memory;
    memory.count = 0;
    memory.fragile = false;
    uint32_t verb = message->header.verb;
    tow_status status = verb == TOW_RMA_FLUSH
                            ? TOW_OK
                            : read_spans(leases, session, &in, verb == TOW_RMA_PUT, &memory);
    if (status == TOW_OK && verb == TOW_RMA_FETCH)
        return send_data(worker, session, message, &memory);
    if (status == TOW_OK && verb == TOW_RMA_PUT && tow_rma_frame_stands(&in))
        status = store(worker, session, message, &memory, in);
    if (status == TOW_OK)
        count_frame(worker, session, message);
    return status;
}
