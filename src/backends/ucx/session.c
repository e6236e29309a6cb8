#include "backends/ucx/session.h"

#include "base/copy.h"

#include <string.h>

#define SILENCE_NS (20 * TOW_MS)

/* The memory that a frame's spans stand for. */
struct stretches {
    ucp_dt_iov_t parts[TOW_UCX_SPANS_MAX];
    size_t count;
    bool fragile;
};

static tow_status malformed(void)
{
    return tow_fail(TOW_ERR_BAD_DATA, "a frame is malformed");
}

static tow_status check_span(const struct tow_region *region, const struct tow_ucx_span *span,
                             bool write)
{
    if (!region || region->type != TOW_MEM_HOST || span->address < region->range.start ||
        span->address > region->range.end || span->length > region->range.end - span->address)
        return tow_fail(TOW_ERR_NOT_REGISTERED, "%lu bytes at %#lx lie in no leased region",
                        span->length, span->address);
    return tow_ucx_check_rights(tow_region_denies(region), write, region->range.start);
}

/* The leases keep the memory registered after the lock is let go. */
static tow_status read_spans(struct tow_ucx_target *target, const struct tow_ucx_session *session,
                             struct tow_reader *in, bool write, struct stretches *out)
{
    uint64_t listed = tow_get_u64(in);
    if (listed > TOW_UCX_SPANS_MAX || in->size < listed * sizeof(struct tow_ucx_span))
        return malformed();
    const struct tow_region *region = NULL;
    tow_status status = TOW_OK;
    pthread_mutex_lock(&target->leases.lock);
    for (; status == TOW_OK && out->count < listed; out->count++) {
        struct tow_ucx_span span;
        tow_get(in, &span, sizeof(span));
        if (!region || region->serial != span.serial)
            region = tow_ucx_leased_region(&session->borrower, span.serial);
        status = check_span(region, &span, write);
        out->fragile |= region && region->facts.fragile;
        out->parts[out->count] = (ucp_dt_iov_t){tow_pointer(span.address), span.length};
    }
    pthread_mutex_unlock(&target->leases.lock);
    return status;
}

/* Fails one request, with this thread's last error. The session goes on. */
static void report(struct tow_ucx_worker *worker, const struct tow_ucx_message *message,
                   enum tow_ucx_verb verb, uint64_t number)
{
    struct tow_ucx_header header = {verb, TOW_ERR_IO, message->header.session, number};
    tow_ucx_send(worker, message->reply, &header, tow_last_error(), strlen(tow_last_error()));
}

static tow_status store(struct tow_ucx_worker *worker, const struct tow_ucx_message *put,
                        const struct stretches *memory, struct tow_reader in)
{
    const ucp_dt_iov_t *parts = memory->parts;
    struct tow_move moves[TOW_UCX_SPANS_MAX];
    for (size_t i = 0; i < memory->count; i++)
        moves[i] = (struct tow_move){.to = parts[i].buffer,
                                     .from = (const char *)tow_get_part(&in, parts[i].length).data,
                                     .size = parts[i].length};
    if (!tow_reader_done(&in))
        return malformed();
    if (tow_copy_safely(moves, memory->count, put->header.status != 0, memory->fragile) != TOW_OK)
        report(worker, put, TOW_UCX_PUT_FAILED, put->header.number);
    return TOW_OK;
}

/* A broken endpoint is noticed by its watch, so a failure to send needs no answer. */
static tow_status send_data(struct tow_ucx_worker *worker, struct tow_ucx_session *session,
                            const struct tow_ucx_message *fetch, struct stretches *memory)
{
    ucp_dt_iov_t *parts = memory->parts;
    size_t count = memory->count;
    struct tow_ucx_header header = {
        .verb = TOW_UCX_DATA, .session = fetch->header.session, .number = fetch->header.number};
    for (size_t next = 0; next < count;) {
        ucp_dt_iov_t cut[TOW_UCX_SPANS_MAX];
        struct tow_ucx_frame frame = {
            .owner = &session->parcels, .parts = cut, .fragile = memory->fragile};
        uint64_t room = worker->frame_size;
        for (; room && next < count; next += !parts[next].length) {
            size_t length = tow_min(room, parts[next].length);
            if (frame.count && length < parts[next].length && length < worker->frame_size / 8)
                break;
            cut[frame.count++] = (ucp_dt_iov_t){parts[next].buffer, length};
            parts[next].buffer = (char *)parts[next].buffer + length;
            parts[next].length -= length;
            room -= length;
        }
        ucs_status_t result = tow_ucx_send_frame(worker, fetch->reply, &header, &frame);
        if (result == UCS_ERR_INVALID_ADDR) {
            report(worker, fetch, TOW_UCX_FETCH_FAILED, header.number);
            break;
        }
        if (result != UCS_OK)
            return tow_fail(TOW_ERR_PEER_LOST, "it cannot send: %s", tow_ucp.status_string(result));
        header.number += worker->frame_size - room;
    }
    return TOW_OK;
}

/* UCX may reorder messages that it has to split, so a flush waits until no frame is missing.
 * Meanwhile the initiator hears that frames arrive, since a slow link may hold seconds of them. */
static void count_frame(struct tow_ucx_worker *worker, struct tow_ucx_session *session,
                        const struct tow_ucx_message *message)
{
    session->highest_frame = tow_max(session->highest_frame, message->header.number);
    session->flush_wanted |= message->header.verb == TOW_UCX_FLUSH;
    bool flushed = ++session->frames == session->highest_frame && session->flush_wanted;
    uint64_t now = tow_now();
    if (!flushed && now < session->answered_at + SILENCE_NS)
        return;
    session->flush_wanted &= !flushed;
    session->answered_at = now;
    struct tow_ucx_header header = {.verb = TOW_UCX_LANDED,
                                    .session = message->header.session,
                                    .number = flushed ? session->frames : 0};
    tow_ucx_send(worker, message->reply, &header, NULL, 0);
}

tow_status tow_ucx_session_serve(struct tow_ucx_target *target, struct tow_ucx_session *session,
                                 const struct tow_ucx_message *message)
{
    struct tow_reader in = message->payload;
    struct stretches memory;
    memory.count = 0;
    memory.fragile = false;
    uint32_t verb = message->header.verb;
    tow_status status = verb == TOW_UCX_FLUSH
                            ? TOW_OK
                            : read_spans(target, session, &in, verb == TOW_UCX_PUT, &memory);
    if (status == TOW_OK && verb == TOW_UCX_FETCH)
        return send_data(&target->worker, session, message, &memory);
    if (status == TOW_OK && verb == TOW_UCX_PUT && tow_ucx_frame_stands(&in))
        status = store(&target->worker, message, &memory, in);
    if (status == TOW_OK)
        count_frame(&target->worker, session, message);
    return status;
}
