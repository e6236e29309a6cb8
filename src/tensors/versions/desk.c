#include "tensors/versions/desk.h"

#include "base/error.h"
#include "towline/memory.h"

#define CELLS_BYTES (TOW_CELLS * sizeof(struct tow_cell))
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
    tow_status status = tow_alloc(CELLS_BYTES + ring + exhibit->size, (void **)&desk->memory);
    if (status != TOW_OK)
        return status;
    memcpy(desk->memory + CELLS_BYTES + ring, exhibit->data, exhibit->size);
    uint64_t start = (uintptr_t)desk->memory;
    const tow_area areas[] = {
        [TOW_DESK_CELLS] = {TOW_MEM_HOST, {start, CELLS_BYTES}},
        [TOW_DESK_RING] = {TOW_MEM_HOST, {start + CELLS_BYTES, ring}},
        [TOW_DESK_EXHIBIT] = {TOW_MEM_HOST, {start + CELLS_BYTES + ring, exhibit->size}}};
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

struct tow_cell tow_desk_store(struct tow_desk *desk, const void *reply, size_t size)
{
    struct tow_cell cell = {.size = (uint32_t)size};
    if (size <= sizeof(cell.short_reply)) {
        if (size)
            memcpy(cell.short_reply, reply, size);
        return cell;
    }
    cell.reply_crc = tow_crc32c(0, reply, size);
    pthread_mutex_lock(&desk->lock);
    uint64_t room = desk->ring_bytes - desk->position % desk->ring_bytes;
    cell.position = desk->position + (size > room ? room : 0);
    desk->position = cell.position + size;
    memcpy(desk->memory + CELLS_BYTES + cell.position % desk->ring_bytes, reply, size);
    pthread_mutex_unlock(&desk->lock);
    return cell;
}

void tow_desk_refer(struct tow_desk *desk, const struct tow_ask *ask, struct tow_cell cell)
{
    pthread_mutex_lock(&desk->lock);
    if (cell.size > sizeof(cell.short_reply) && desk->position - cell.position > desk->ring_bytes)
        cell = (struct tow_cell){0};
    cell.ticket = ask->ticket;
    cell.crc = tow_cell_crc(&cell);
    memcpy(desk->memory + ask->ticket % TOW_CELLS * sizeof(cell), &cell, sizeof(cell));
    pthread_mutex_unlock(&desk->lock);
}
