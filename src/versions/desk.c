#include "versions/desk.h"

#include "base/error.h"
#include "towline/memory.h"

#define SLIPS_BYTES (TOW_SLIPS * sizeof(struct tow_slip))
#define RING_LEAST (2 * TOW_MIB)
#define RING_MOST (32 * TOW_MIB)

static bool take_question(void *arg, const void *question, size_t size)
{
    struct tow_desk *desk = arg;
    struct tow_reader rest = tow_reader_of(question, size);
    struct tow_ask ask;
    tow_get(&rest, &ask, sizeof(ask));
    return !rest.failed && desk->answer(desk, &ask, rest);
}

tow_status tow_desk_open(struct tow_desk *desk, tow_agent *agent, uint64_t tensor_bytes,
                         const tow_bytes *exhibit)
{
    uint64_t ring = desk->ring_bytes = tow_min(tow_max(tensor_bytes / 64, RING_LEAST), RING_MOST);
    desk->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tow_status status = tow_alloc(SLIPS_BYTES + ring + exhibit->size, (void **)&desk->memory);
    if (status != TOW_OK)
        return status;
    memcpy(desk->memory + SLIPS_BYTES + ring, exhibit->data, exhibit->size);
    uint64_t start = (uintptr_t)desk->memory;
    const tow_area areas[] = {
        [TOW_DESK_SLIPS] = {TOW_MEM_HOST, {start, SLIPS_BYTES}},
        [TOW_DESK_RING] = {TOW_MEM_HOST, {start + SLIPS_BYTES, ring}},
        [TOW_DESK_EXHIBIT] = {TOW_MEM_HOST, {start + SLIPS_BYTES + ring, exhibit->size}}};
    tow_scope_options options = {sizeof(options), .answerer = take_question, .arg = desk};
    status = tow_scope_create(agent, areas, TOW_COUNT(areas), &options, NULL, &desk->scope);
    if (status == TOW_OK)
        status = tow_scope_export(desk->scope, 0, &desk->card);
    if (status == TOW_OK && desk->card.size > TOW_CARD_BYTES)
        return tow_fail(TOW_ERR_LIMIT, "the agent's addresses take over %d bytes", TOW_CARD_BYTES);
    return status;
}

tow_status tow_give_up_scope(tow_scope **scope)
{
    tow_status status = *scope ? tow_scope_close(*scope) : TOW_OK;
    if (status == TOW_OK) {
        tow_scope_destroy(*scope);
        *scope = NULL;
    }
    return status;
}

tow_status tow_desk_close(struct tow_desk *desk)
{
    tow_status status = tow_give_up_scope(&desk->scope);
    if (status == TOW_OK) {
        tow_free(desk->memory);
        desk->memory = NULL;
        tow_bytes_free(&desk->card);
        desk->card = (tow_bytes){0};
    }
    return status;
}

struct tow_slip tow_desk_store(struct tow_desk *desk, const void *reply, size_t size)
{
    struct tow_slip slip = {.size = (uint32_t)size};
    if (size <= sizeof(slip.short_reply)) {
        if (size)
            memcpy(slip.short_reply, reply, size);
        return slip;
    }
    slip.reply_crc = tow_crc32c(0, reply, size);
    pthread_mutex_lock(&desk->lock);
    uint64_t room = desk->ring_bytes - desk->position % desk->ring_bytes;
    slip.position = desk->position + (size > room ? room : 0);
    desk->position = slip.position + size;
    memcpy(desk->memory + SLIPS_BYTES + slip.position % desk->ring_bytes, reply, size);
    pthread_mutex_unlock(&desk->lock);
    return slip;
}

void tow_desk_refer(struct tow_desk *desk, const struct tow_ask *ask, struct tow_slip slip)
{
    pthread_mutex_lock(&desk->lock);
    if (slip.size > sizeof(slip.short_reply) && desk->position - slip.position > desk->ring_bytes)
        slip = (struct tow_slip){0};
    slip.token = ask->token;
    slip.crc = tow_slip_crc(&slip);
    memcpy(desk->memory + ask->token % TOW_SLIPS * sizeof(slip), &slip, sizeof(slip));
    pthread_mutex_unlock(&desk->lock);
}
