/* A haul is a slice whose GPU memory goes through stages, so that the library moves only host
 * memory. It has a stage on the initiator's side, borrows one of the target's, or both. A rail's
 * hauls overlap: one is on the network while the GPUs copy others. Every call is under the worker's
 * lock.
 */
#pragma once

#include "engines/rma/slots.h"
#include "engines/rma/turn.h"

/* Whether the rail can start another haul. */
bool tow_rma_hauls_have_room(const struct tow_rma_rail *rail);

/* Takes what a turn's haul needs. If that succeeds, tow_rma_haul_start() must follow. */
tow_status tow_rma_haul_prepare(struct tow_rma_rail *rail, const struct tow_rma_turn *turn,
                                struct tow_rma_haul **haul);

/* Starts the haul, which holds the slot until the bytes are in place or the connection is lost. */
void tow_rma_haul_start(struct tow_rma_haul *haul, struct tow_rma_slot *slot);

/* Takes a STAGED or a STORED. */
void tow_rma_hauls_receive(struct tow_rma_rail *rail, const struct tow_rma_message *message);

/* Takes each haul as far as it can go. Returns whether any waits for this process's GPU. */
bool tow_rma_hauls_tend(struct tow_rma_rail *rail);

/* Call before the worker is destroyed. */
void tow_rma_hauls_close_keys(struct tow_rma_rail *rail);

/* Call before tow_rma_slots_close(). It waits for the GPU copies of the hauls that are left. */
void tow_rma_hauls_close(struct tow_rma_rail *rail);
