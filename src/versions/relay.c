#include "versions/relay.h"

/* Under the lock. A delta from an earlier version does for a later one too. */
static struct tow_slip packet_for(struct tow_relay *relay, const struct tow_ask *ask)
{
    const struct tow_record *record =
        ask->batch < relay->count ? &relay->records[ask->batch] : NULL;
    if (!record || !record->is_done || ask->version != relay->state.version ||
        ask->view != relay->state.view)
        return (struct tow_slip){0};
    if (!ask->base)
        return tow_desk_store(&relay->desk, &record->hash, sizeof(record->hash));
    return record->base && record->base <= ask->base ? record->packet : (struct tow_slip){0};
}

static bool answer(struct tow_desk *desk, const struct tow_ask *ask, struct tow_reader rest)
{
    struct tow_relay *relay = TOW_CONTAINER(desk, struct tow_relay, desk);
    pthread_mutex_lock(&relay->lock);
    if (ask->kind == TOW_ASK_STATE)
        tow_desk_reply(desk, ask, &relay->state, sizeof(relay->state));
    else if (ask->kind == TOW_ASK_PACKET)
        tow_desk_refer(desk, ask, packet_for(relay, ask));
    pthread_mutex_unlock(&relay->lock);
    return ask->kind == TOW_ASK_STATE || ask->kind == TOW_ASK_PACKET;
}

/* Readers behind it need the packets for only a moment, but may start that much later. So its ring
 * is four times that of an owner. */
static tow_status open_desk(struct tow_relay *relay, const tow_tensors *set, uint64_t bytes)
{
    tow_bytes exhibit = {0};
    relay->desk.answer = answer;
    tow_status status = tow_scope_export(set->scope, 0, &exhibit);
    if (status == TOW_OK)
        status = tow_desk_open(&relay->desk, set->agent, 4 * bytes, &exhibit);
    free(exhibit.data);
    struct tow_fault fault = tow_fault_of(status);
    if (status != TOW_OK)
        tow_desk_close(&relay->desk);
    return tow_fault_raise(&fault);
}

static void replace(struct tow_relay *relay, struct tow_desk_state state,
                    struct tow_record *records, size_t count)
{
    pthread_mutex_lock(&relay->lock);
    free(relay->records);
    relay->state = state;
    relay->records = records;
    relay->count = count;
    pthread_mutex_unlock(&relay->lock);
}

tow_status tow_relay_begin(struct tow_relay *relay, const tow_tensors *set, uint64_t bytes,
                           struct tow_desk_state state, size_t count)
{
    tow_status status = relay->desk.scope ? TOW_OK : open_desk(relay, set, bytes);
    if (status != TOW_OK)
        return status;
    struct tow_record *records = calloc(count + 1, sizeof(*records));
    if (!records)
        return tow_fail_memory();
    replace(relay, state, records, count);
    return TOW_OK;
}

void tow_relay_add(struct tow_relay *relay, size_t batch, uint64_t base, struct tow_reader packet)
{
    struct tow_record record = {true, base, 0,
                                tow_desk_store(&relay->desk, packet.data, packet.size)};
    record.hash = tow_get_u64(&packet);
    pthread_mutex_lock(&relay->lock);
    relay->records[batch] = record;
    while (relay->records[relay->state.done].is_done)
        relay->state.done++;
    pthread_mutex_unlock(&relay->lock);
}

void tow_relay_withdraw(struct tow_relay *relay)
{
    replace(relay, (struct tow_desk_state){0}, NULL, 0);
}

tow_status tow_relay_close(struct tow_relay *relay)
{
    tow_relay_withdraw(relay);
    return tow_desk_close(&relay->desk);
}
