/* The target's side of batches: it delivers their notifications, and obeys a striper's errands.
 * Every call is under the target's lock. */
#pragma once

#include "engines/rma/session.h"

struct tow_rma_batches {
    struct tow_ranges *sessions, *initiators; /* the target's two indexes of sessions */
    struct tow_chain errands;                 /* that have yet to be answered */
};

void tow_rma_batches_init(struct tow_rma_batches *batches, struct tow_ranges *sessions,
                          struct tow_ranges *initiators);

/* Takes a NOTIFY or a NOTIFY_AGAIN. The caller answers a failure with a REFUSAL. */
tow_status tow_rma_batches_take(struct tow_rma_batches *batches, struct tow_rma_session *session,
                                const struct tow_rma_message *message);

/* Call once every session that is `over` has been ended. Returns whether there was any errand. */
bool tow_rma_batches_answer_errands(struct tow_rma_batches *batches);

/* Whether an errand has dismissed the sessions of this origin. */
bool tow_rma_batches_have_dismissed(struct tow_rma_batches *batches, uint64_t initiator,
                                    const struct tow_rma_origin *origin);
