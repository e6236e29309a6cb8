#include "engines/rma/history.h"

#include "base/util.h"
#include "engines/rma/index.h"

#define FORGOTTEN UINT64_MAX

enum {
    ARCHIVE_MAX = 4096
};

struct record {
    struct tow_range by_session;
    struct tow_chain by_age;
    struct tow_rma_history history;
};

enum tow_rma_past tow_rma_history_look_up(const struct tow_rma_history *history, uint64_t number)
{
    if (number > history->last)
        return TOW_RMA_NEW;
    return number > history->doubtful ? TOW_RMA_DELIVERED : TOW_RMA_UNKNOWN;
}

void tow_rma_history_note(struct tow_rma_history *history, uint64_t number, bool delivered)
{
    if (history->last == FORGOTTEN || number > history->last + 1)
        history->doubtful = history->last = number - 1;
    history->last = tow_max(history->last, number);
    if (!delivered)
        history->doubtful = tow_max(history->doubtful, number);
}

void tow_rma_archive_init(struct tow_rma_archive *archive)
{
    *archive = (struct tow_rma_archive){0};
    tow_chain_init(&archive->by_age);
}

static void drop_oldest(struct tow_rma_archive *archive)
{
    struct record *record = TOW_CONTAINER(archive->by_age.next, struct record, by_age);
    tow_chain_remove(&record->by_age);
    tow_ranges_remove(&archive->by_session, &record->by_session);
    archive->count--;
    free(record);
}

void tow_rma_archive_clear(struct tow_rma_archive *archive)
{
    while (archive->count)
        drop_oldest(archive);
}

void tow_rma_archive_keep(struct tow_rma_archive *archive, uint64_t session,
                          struct tow_rma_history history)
{
    if (archive->count == ARCHIVE_MAX)
        drop_oldest(archive);
    struct record *record = malloc(sizeof(*record));
    if (!record)
        return;
    record->history = history;
    tow_index_insert(&archive->by_session, &record->by_session, session);
    tow_chain_append(&archive->by_age, &record->by_age);
    archive->count++;
}

struct tow_rma_history tow_rma_archive_find(const struct tow_rma_archive *archive, uint64_t session)
{
    struct tow_range *node = tow_index_find(&archive->by_session, session);
    return node ? TOW_CONTAINER(node, struct record, by_session)->history
                : (struct tow_rma_history){FORGOTTEN, FORGOTTEN};
}
