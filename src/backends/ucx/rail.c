#include "backends/ucx/rail.h"

#include "backends/ucx/keys.h"
#include "backends/ucx/packed.h"

struct tow_reader tow_ucx_rail_key(const struct tow_ucx_rail *rail,
                                   const struct tow_rma_grant *grant)
{
    const struct tow_ucx_remote_key *listed = grant->region->keys[TOW_UCX_ID];
    if (!rail->far->number && listed)
        return tow_reader_of(listed->packed, listed->size);
    struct tow_reader lent = tow_reader_of(grant->key, grant->key_size);
    return rail->far->number && tow_ucx_rkey_is_whole(lent) ? lent : tow_reader_of(NULL, 0);
}

static tow_status open_key(struct tow_rma_grants *grants, const struct tow_rma_grant *grant,
                           void **handle)
{
    struct tow_ucx_rail *rail = TOW_CONTAINER(grants, struct tow_ucx_rail, grants);
    struct tow_reader key = tow_ucx_rail_key(rail, grant);
    uint64_t address = grant->region->range.start;
    if (!key.size)
        return tow_fail(TOW_ERR_IO, "the peer's NIC has no key for the memory at %#lx", address);
    return tow_ucx_key_open(key, address, rail->connection.ep, handle);
}

static void connection_failed(struct tow_ucx_connection *connection)
{
    tow_rma_entry_rouse(&TOW_CONTAINER(connection, struct tow_ucx_rail, connection)->entry);
}

void tow_ucx_rail_init(struct tow_ucx_rail *rail, struct tow_ucx_worker *worker,
                       struct tow_ranges *sessions, const struct tow_ucx_far_end *far)
{
    static const struct tow_rma_opener opener = {open_key, tow_ucx_key_close};
    *rail = (struct tow_ucx_rail){worker, sessions, far, far->peer,
                                  .connection.failed = connection_failed};
    tow_rma_backlog_init(&rail->backlog);
    tow_rma_grants_init(&rail->grants, &opener);
    tow_chain_init(&rail->free_slots);
    tow_chain_init(&rail->busy_slots);
}

void tow_ucx_rail_advance(struct tow_ucx_rail *rail)
{
    if (rail->ahead_of_probe)
        tow_poke(&rail->probe_moved_at, tow_now());
    rail->moved = true;
    tow_rma_entry_rouse(&rail->entry);
}

void tow_ucx_rail_fail(struct tow_ucx_rail *rail, ucs_status_t result)
{
    if (rail->phase == TOW_UCX_CLOSING || rail->fault.status != TOW_OK)
        return;
    tow_fault_keep(&rail->fault, tow_ucx_fail_connection(result));
    tow_rma_entry_rouse(&rail->entry);
}

void tow_ucx_rail_send(struct tow_ucx_rail *rail, enum tow_rma_verb verb, uint64_t number,
                       const void *payload, size_t size)
{
    bool notifies = verb == TOW_RMA_NOTIFY || verb == TOW_RMA_NOTIFY_AGAIN;
    struct tow_rma_header header = {verb, notifies ? (int32_t)rail->notes_lost : 0,
                                    rail->by_session.start, number};
    if (verb == TOW_RMA_HELLO)
        header.status = (int32_t)(TOW_RMA_REVISION | rail->peer->generation % TOW_GENERATIONS << 8 |
                                  (rail->peer->relay ? TOW_RMA_STRIPED : 0));
    ucs_status_t result =
        tow_ucx_send(&rail->worker->parcels, rail->connection.ep, &header, payload, size);
    if (result != UCS_OK)
        tow_ucx_rail_fail(rail, result);
}
