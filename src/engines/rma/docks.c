#include "engines/rma/docks.h"

static tow_status malformed(void)
{
    return tow_fail(TOW_ERR_BAD_DATA, "a message about a stage is malformed");
}

static void take_back(struct tow_rma_worker *worker, struct tow_rma_dock *dock, bool may_be_reached)
{
    tow_rma_stage_give(worker->context, &dock->stage, may_be_reached);
    dock->owes = 0;
    dock->fault.status = TOW_OK;
}

/* Checks the message's spans, and lets the dock's stage stand for them. It takes a stage if the
 * dock has none, or fails with TOW_ERR_NO_MEMORY. */
static tow_status lay_out(struct tow_rma_worker *worker, struct tow_rma_leases *leases,
                          const struct tow_rma_session *session, struct tow_rma_dock *dock,
                          struct tow_reader in)
{
    struct tow_rma_spans spans;
    const struct tow_region *regions[TOW_RMA_SPANS_MAX];
    if (tow_rma_spans_read(&spans, &in) != TOW_OK || !spans.count || in.size)
        return malformed();
    tow_status status = tow_rma_leases_check(leases, &session->borrower, &spans, TOW_MEM_CUDA,
                                             dock->is_for_writing, regions);
    if (status != TOW_OK)
        return status;
    if (!dock->stage && tow_rma_stage_take(worker->context, regions[0], &dock->stage) != TOW_OK)
        return TOW_ERR_NO_MEMORY;
    struct tow_stage *buffer = dock->stage->buffer;
    tow_stage_clear(buffer);
    for (size_t i = 0; i < spans.count; i++) {
        if (spans.at[i].length > TOW_STAGE_BYTES - buffer->size)
            return malformed();
        tow_stage_add(buffer, regions[i], spans.at[i].address, spans.at[i].length);
    }
    return TOW_OK;
}

tow_status tow_rma_docks_serve(struct tow_rma_worker *worker, struct tow_rma_leases *leases,
                               struct tow_rma_session *session,
                               const struct tow_rma_message *message)
{
    uint32_t verb = message->header.verb;
    if (message->header.number >= TOW_RMA_STAGES_MAX)
        return malformed();
    struct tow_rma_dock *dock = &session->docks[message->header.number];
    if (dock->owes || (verb == TOW_RMA_STAGE) != !dock->stage ||
        (verb == TOW_RMA_STORE && !dock->is_for_writing))
        return malformed();
    if (verb == TOW_RMA_UNSTAGE) {
        take_back(worker, dock, false);
        return TOW_OK;
    }
    if (verb == TOW_RMA_STAGE)
        dock->is_for_writing = message->header.status;
    tow_status status = lay_out(worker, leases, session, dock, message->payload);
    if (status != TOW_OK && status != TOW_ERR_NO_MEMORY) {
        take_back(worker, dock, false);
        return status;
    }
    if (status == TOW_OK && verb == TOW_RMA_STORE)
        status = tow_stage_store(dock->stage->buffer, dock->stage->buffer->size);
    else if (status == TOW_OK && !dock->is_for_writing)
        status = tow_stage_fetch(dock->stage->buffer, dock->stage->buffer->size);
    tow_fault_keep(&dock->fault, status);
    dock->owes = verb == TOW_RMA_STAGE ? TOW_RMA_STAGED : TOW_RMA_STORED;
    return TOW_OK;
}

/* An answer that tells of a failure empties the dock. */
static void answer(struct tow_rma_worker *worker, struct tow_rma_session *session,
                   struct tow_rma_dock *dock)
{
    bool lends = dock->owes == TOW_RMA_STAGED && dock->fault.status == TOW_OK;
    struct tow_rma_header header = {dock->owes, dock->fault.status, session->by_id.start,
                                    (uint64_t)(dock - session->docks)};
    struct tow_writer out = {0};
    if (lends) {
        tow_put_u64(&out, (uintptr_t)dock->stage->buffer->bytes);
        tow_put(&out, dock->stage->mapping.packed, dock->stage->mapping.packed_size);
    } else if (dock->fault.status != TOW_OK) {
        tow_put(&out, dock->fault.message, strlen(dock->fault.message));
    }
    tow_status status =
        out.failed ? tow_fail_memory()
                   : tow_rma_send(worker, session->connection.ep, &header, out.data, out.size);
    if (status != TOW_OK)
        tow_rma_connection_fail(&session->connection, status);
    free(out.data);
    dock->owes = 0;
    if (!lends)
        take_back(worker, dock, false);
}

bool tow_rma_docks_answer(struct tow_rma_worker *worker, struct tow_rma_session *session,
                          bool *busy)
{
    bool owes = false;
    for (struct tow_rma_dock *dock = session->docks; dock < session->docks + TOW_RMA_STAGES_MAX;
         dock++) {
        if (!dock->owes)
            continue;
        tow_status status = dock->stage ? tow_gpu()->poll(&dock->stage->buffer->ticket) : TOW_OK;
        if (status != TOW_PENDING) {
            tow_fault_keep(&dock->fault, status);
            answer(worker, session, dock);
            *busy = true;
        }
        owes |= dock->owes != 0;
    }
    return owes;
}

void tow_rma_docks_end(struct tow_rma_worker *worker, struct tow_rma_session *session)
{
    for (struct tow_rma_dock *dock = session->docks; dock < session->docks + TOW_RMA_STAGES_MAX;
         dock++)
        take_back(worker, dock, !dock->owes);
}
