#include "engines/rma/access.h"

#include "base/copy.h"
#include "engines/rma/keys.h"

#include <unistd.h>

void tow_rma_access_end(void *token, tow_status result)
{
    struct tow_rma_slot *slot = token;
    slot->rail->accesses--;
    if (result == TOW_OK)
        tow_rma_rail_advance(slot->rail);
    else
        tow_rma_entry_rouse(&slot->rail->entry);
    tow_rma_slot_release(slot, result);
}

/* Holds the slot for a new request. */
static void hold(struct tow_rma_slot *slot)
{
    slot->rail->accesses++;
    slot->holds++;
}

void tow_rma_access_flush(struct tow_rma_slot *slot)
{
    struct tow_rma_rail *rail = slot->rail;
    hold(slot);
    rail->unflushed = false;
    if (rail->fault.status == TOW_OK)
        rail->worker->driver->flush(rail->worker, rail->connection.ep, slot);
    else
        tow_rma_access_end(slot, TOW_ERR_CANCELED);
}

struct tow_rma_access tow_rma_access_of(const struct tow_rma_rail *rail,
                                        const struct tow_piece *piece, void *rkey)
{
    return (struct tow_rma_access){
        .local = piece->local,
        .remote = piece->remote,
        .length = piece->length,
        .memory = tow_rma_memory_of(rail->worker->context, piece->local_region),
        .is_on_gpu = piece->local_region->type == TOW_MEM_CUDA,
        .rkey = rkey};
}

void tow_rma_access_issue(struct tow_rma_slot *slot, struct tow_rma_access *access)
{
    struct tow_rma_rail *rail = slot->rail;
    hold(slot);
    access->writes = slot->op->direction == TOW_WRITE;
    access->by_rdma = rail->far->by_rdma;
    rail->unflushed |= access->writes;
    rail->worker->driver->access(rail->worker, rail->connection.ep, access, slot);
}

bool tow_rma_is_pinned(const struct tow_rma_rail *rail, const struct tow_piece *piece)
{
    return !rail->far->copies && tow_rma_memory_of(rail->worker->context, piece->local_region);
}

/* A library may copy small pieces with the CPU even over RDMA, and NIXL takes no frames. So this
 * first reads a byte of each fragile page with a check. Pinned pages can be lost only by truncating
 * their file, so there the last byte is enough. */
tow_status tow_rma_try_pages(const struct tow_rma_rail *rail, const struct tow_piece *pieces,
                             size_t count)
{
    struct tow_move moves[TOW_RMA_SPANS_MAX];
    size_t tries = 0;
    char byte;
    for (const struct tow_piece *piece = pieces; piece < pieces + count; piece++) {
        if (!piece->local_region->facts.fragile || !piece->length)
            continue;
        uint64_t last = piece->local + piece->length - 1, page = (uint64_t)getpagesize();
        for (uint64_t at = tow_rma_is_pinned(rail, piece) ? last : piece->local; at <= last;
             at = (at | (page - 1)) + 1) {
            moves[tries++] = (struct tow_move){&byte, tow_pointer(at), 1};
            if (tries == TOW_COUNT(moves) && tow_copy_checked(moves, tries) != TOW_OK)
                return TOW_ERR_IO;
            tries %= TOW_COUNT(moves);
        }
    }
    return tries ? tow_copy_checked(moves, tries) : TOW_OK;
}
