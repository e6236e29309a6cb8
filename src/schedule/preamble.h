/* A striper starts each batch that it sends with a preamble. It numbers the batch, so that one that
 * is sent again on another link arrives once (peers/receipts.h). It also carries what the striper
 * has to tell or ask the target about its links. */
#pragma once

#include "base/codec.h"
#include "base/error.h"

/* Stands where a batch without a preamble has the length of its first notification. */
#define TOW_PREAMBLE_MARK UINT32_MAX

enum {
    /* A striper has at most so many batches under way, each in a slot of its own. */
    TOW_BATCH_SLOTS = 64
};

struct tow_preamble {
    uint32_t mark;
    uint32_t size;   /* up to the first notification; the dismissals and any padding come first */
    uint64_t sender; /* random, and the same in all batches of one striper */

    /* A rising serial number times TOW_BATCH_SLOTS, plus the slot. An errand has no slot, and is
     * numbered no higher than any later batch. */
    uint64_t number;
    uint16_t is_repeat;  /* it may have arrived already */
    uint16_t suspect;    /* a `far_nic` to ask about, or 0 */
    uint32_t dismissals; /* how many follow */
};

/* Tells the target to take nothing more from the connections of one link that are below a
 * generation, even from one whose handshake has yet to arrive. */
struct tow_dismissal {
    uint64_t link, generation;
};

/* The most bytes that a preamble adds to a batch of notifications. */
#define TOW_PREAMBLE_BYTES sizeof(struct tow_preamble)

/* Takes the preamble off the front of `batch`, and returns whether there was one. If it is
 * malformed, `batch` fails. */
bool tow_preamble_take(struct tow_reader *batch, struct tow_preamble *preamble,
                       struct tow_reader *dismissals);

/* Sets `is_repeat` in the preamble of a batch, if it has one. */
void tow_preamble_mark_repeat(void *batch, size_t size);

/* What a target does for the striper at the other end of a connection. */
struct tow_preamble_hooks {
    /* Once it returns, nothing lands from those connections. `link` is at most TOW_LINKS_MAX. */
    void (*dismiss)(void *arg, unsigned link, uint64_t generation);

    /* Whether the NIC with this number is known to have lost its carrier. */
    bool (*is_down)(void *arg, uint16_t nic);
};

/* Carries out the preamble of a batch, if it has one. On TOW_OK the caller delivers the whole batch
 * as usual. Any other status is the answer to the batch: TOW_ERR_NO_ROUTE says that the suspect NIC
 * is down, and must reach the op's `fault` as it is. */
tow_status tow_preamble_obey(const void *batch, size_t size, const struct tow_preamble_hooks *hooks,
                             void *arg);
