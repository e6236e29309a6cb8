/* Which of a rail's batches of notifications a target has delivered.
 *
 * An initiator may have to close a connection in order to stop a put or a get. It then repeats the
 * batches that have no receipt, so the history outlives its session and passes to the next one. */
#pragma once

#include "base/chain.h"
#include "base/ranges.h"

struct tow_rma_history {
    uint64_t doubtful; /* every batch above this number, up to `last`, was delivered */
    uint64_t last;     /* no batch above this number has arrived */
};

enum tow_rma_past {
    TOW_RMA_NEW,
    TOW_RMA_DELIVERED,
    TOW_RMA_UNKNOWN
};

/* What became of the batch with this number. */
enum tow_rma_past tow_rma_history_look_up(const struct tow_rma_history *history, uint64_t number);

/* Records that the batch with this number has arrived. */
void tow_rma_history_note(struct tow_rma_history *history, uint64_t number, bool delivered);

/* The histories of the sessions that ended most recently. */
struct tow_rma_archive {
    struct tow_ranges by_session;
    struct tow_chain by_age;
    size_t count;
};

void tow_rma_archive_init(struct tow_rma_archive *archive);
void tow_rma_archive_clear(struct tow_rma_archive *archive);

/* Keeps a session's history, unless memory is short. */
void tow_rma_archive_keep(struct tow_rma_archive *archive, uint64_t session,
                          struct tow_rma_history history);

/* A session's history. If it was not kept, every batch is TOW_RMA_UNKNOWN until one is noted. */
struct tow_rma_history tow_rma_archive_find(const struct tow_rma_archive *archive,
                                            uint64_t session);
