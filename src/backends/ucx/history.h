/* Which of a link's notifications a target has delivered.
 *
 * An initiator may have to close a connection in order to stop a put or a get. It then repeats the
 * notifications that have no receipt, so their record outlives the session and passes to the next.
 */
#ifndef TOW_BACKENDS_UCX_HISTORY_H
#define TOW_BACKENDS_UCX_HISTORY_H

#include "base/chain.h"
#include "base/ranges.h"

/* By their numbers: none above `last` has arrived, and all above `doubtful` up to `last` were
 * delivered. */
struct tow_ucx_history {
    uint64_t doubtful, last;
};

enum tow_ucx_past {
    TOW_UCX_NEW,
    TOW_UCX_DELIVERED,
    TOW_UCX_UNKNOWN
};

enum tow_ucx_past tow_ucx_history_look_up(const struct tow_ucx_history *history, uint64_t number);
void tow_ucx_history_note(struct tow_ucx_history *history, uint64_t number, bool delivered);

/* The histories of the sessions that ended last. */
struct tow_ucx_archive {
    struct tow_ranges by_session;
    struct tow_chain by_age;
    size_t count;
};

void tow_ucx_archive_init(struct tow_ucx_archive *archive);
void tow_ucx_archive_clear(struct tow_ucx_archive *archive);

/* Keeps nothing if memory is short. */
void tow_ucx_archive_keep(struct tow_ucx_archive *archive, uint64_t session,
                          struct tow_ucx_history history);

/* For a session that it does not have, every number is TOW_UCX_UNKNOWN until one is noted. */
struct tow_ucx_history tow_ucx_archive_find(const struct tow_ucx_archive *archive,
                                            uint64_t session);

#endif
