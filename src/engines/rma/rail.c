#include "engines/rma/rail.h"

#include "engines/rma/keys.h"

struct tow_reader tow_rma_rail_key(const struct tow_rma_rail *rail,
                                   const struct tow_rma_grant *grant)
{
    if (!rail->far->number)
        return tow_rma_listed_key_of(rail->worker->core, grant->region);
    struct tow_reader lent = tow_reader_of(grant->key, grant->key_size);
    return rail->worker->driver->key_is_whole(lent) ? lent : tow_reader_of(NULL, 0);
}

static tow_status open_key(struct tow_rma_grants *grants, const struct tow_rma_grant *grant,
                           void **handle)
{
    struct tow_rma_rail *rail = TOW_CONTAINER(grants, struct tow_rma_rail, grants);
    struct tow_reader key = tow_rma_rail_key(rail, grant);
    uint64_t address = grant->region->range.start;
    if (!key.size)
        return tow_fail(TOW_ERR_IO, "the peer's NIC has no key for the memory at %#lx", address);
    return rail->worker->driver->open_key(rail->connection.ep, key, address, handle);
}

static void close_key(struct tow_rma_grants *grants, void *handle)
{
    TOW_CONTAINER(grants, struct tow_rma_rail, grants)->worker->driver->close_key(handle);
}

static void connection_failed(struct tow_rma_connection *connection)
{
    tow_rma_entry_rouse(&TOW_CONTAINER(connection, struct tow_rma_rail, connection)->entry);
}

void tow_rma_rail_init(struct tow_rma_rail *rail, struct tow_rma_worker *worker,
                       struct tow_ranges *sessions, const struct tow_rma_far_end *far)
{
    static const struct tow_rma_opener opener = {open_key, close_key};
    *rail = (struct tow_rma_rail){worker, sessions, far, far->peer,
                                  .connection.failed = connection_failed};
    tow_rma_backlog_init(&rail->backlog);
    tow_rma_grants_init(&rail->grants, &opener);
    tow_chain_init(&rail->free_slots);
    tow_chain_init(&rail->busy_slots);
}

void tow_rma_rail_advance(struct tow_rma_rail *rail)
{
    if (rail->ahead_of_probe)
        tow_poke(&rail->probe_moved_at, tow_now());
    rail->moved = true;
    tow_rma_entry_rouse(&rail->entry);
}

void tow_rma_rail_fail(struct tow_rma_rail *rail, tow_status result)
{
    if (rail->phase == TOW_RMA_CLOSING || rail->fault.status != TOW_OK)
        return;
    tow_fault_keep(&rail->fault, result);
    tow_rma_entry_rouse(&rail->entry);
}

void tow_rma_rail_send(struct tow_rma_rail *rail, enum tow_rma_verb verb, uint64_t number,
                       const void *payload, size_t size)
{
    bool notifies = verb == TOW_RMA_NOTIFY || verb == TOW_RMA_NOTIFY_AGAIN;
    struct tow_rma_header header = {verb, notifies ? (int32_t)rail->notes_lost : 0,
                                    rail->by_session.start, number};
    if (verb == TOW_RMA_HELLO)
        header.status = (int32_t)(TOW_RMA_REVISION | rail->peer->generation % TOW_GENERATIONS << 8 |
                                  (rail->peer->relay ? TOW_RMA_STRIPED : 0));
    tow_status result = tow_rma_send(rail->worker, rail->connection.ep, &header, payload, size);
    if (result != TOW_OK)
        tow_rma_rail_fail(rail, result);
}
