/* The target's side of staging. A dock is where a session has one of the target's stages, for the
 * time of one haul. Every call is under the worker's lock. */
#pragma once

#include "engines/rma/session.h"

/* Carries out a STAGE, UNSTAGE or STORE. The caller answers a failure with a REFUSAL. */
tow_status tow_rma_docks_serve(struct tow_rma_worker *worker, struct tow_rma_leases *leases,
                               struct tow_rma_session *session,
                               const struct tow_rma_message *message);

/* Sends the answers whose GPU copies have ended, and sets `*busy` if there were any. Returns
 * whether any answer is still owed. */
bool tow_rma_docks_answer(struct tow_rma_worker *worker, struct tow_rma_session *session,
                          bool *busy);

/* Takes back every stage, and so waits for its copies. */
void tow_rma_docks_end(struct tow_rma_worker *worker, struct tow_rma_session *session);
