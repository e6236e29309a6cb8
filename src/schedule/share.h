/* What the files of the striper have in common. Unless it says otherwise, each function runs under
 * the striper's lock.
 *
 * In an op of the striper's queue, `stamp` is the bytes that no share has yet. For a transfer,
 * `state` is the spot of its local memory. For notifications it is a copy of the batch behind a
 * preamble, from malloc. */
#pragma once

#include "schedule/striper.h"

/* One slice of an op, as an op for the carrier of a link. It is freed only with the striper. */
struct tow_link_share {
    struct tow_op op;
    struct tow_op *whole;
    struct tow_striper *striper;
    struct tow_link *link;     /* that has it, or that lost it */
    struct tow_chain node;     /* in that link's `shares`, or the striper's `lost` or `spares` */
    struct tow_chain starting; /* in the list of a thread that is going to submit it */
    struct tow_slice slice;
    uint64_t started_at;
    uint64_t breaks;   /* the striper's count at that time */
    unsigned losses;   /* how many links have failed under it, */
    unsigned silences; /* and how many of those by silence alone */
    bool times_trip;   /* it is small, and found its link idle */
    bool is_stopped;   /* its carrier's stop() has been called, or is about to be */
};

static inline struct tow_link_share *tow_share_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_link_share, node);
}

/* link.c */

/* The fault of an op that has failed with its link, for passing on to others. An op that was being
 * stopped has only a status, since its own job supplies the words. */
struct tow_fault tow_fault_of_link(const struct tow_op *failed);

/* The striper's warden is to run at once. */
void tow_striper_alert(struct tow_striper *striper);

/* The link is about to be given an op. */
void tow_link_engage(struct tow_link *link, uint64_t now);

/* The link has completed an op that was sent at `sent_at`. */
void tow_link_hear(struct tow_link *link, uint64_t sent_at, uint64_t now);

/* Stops using a link, for the reason in `fault`. Its ops are told to end, and the warden cuts it.
 */
void tow_link_give_up(struct tow_link *link, const struct tow_fault *fault);

/* The link, which was failing, has been cut and has no op. */
void tow_link_rest(struct tow_link *link, uint64_t now);

/* The link, which was resting, has answered. */
void tow_link_bring_up(struct tow_link *link, uint64_t now);

/* The target has confirmed that it takes nothing more from the link's old connections. */
void tow_link_dismissed(struct tow_link *link);

/* An op has ended whose bytes may still land by this link. No other link gets a share until they
 * cannot. */
void tow_link_unsettle(struct tow_link *link);

/* Fills in all but `route`. */
void tow_link_describe(const struct tow_link *link, tow_link_info *info);

/* choice.c */

/* Returns the link for the op's next share and sets `*bytes` to the most that the share may have.
 * NULL if the op has to wait. */
struct tow_link *tow_link_choose(struct tow_striper *striper, const struct tow_op *op, uint64_t now,
                                 uint64_t *bytes);

/* Returns the link for a share that another has lost, or NULL if it has to wait. */
struct tow_link *tow_link_choose_again(struct tow_striper *striper,
                                       const struct tow_link_share *share);

/* dealer.c */

/* Makes as many shares as the links have room for, lets go of the lock, submits the shares, and
 * completes the ops in `ended`. */
void tow_striper_deal_and_unlock(struct tow_striper *striper, struct tow_chain *ended);

/* Gives up the lost shares of an op that is being stopped. */
void tow_striper_drop_lost(struct tow_striper *striper, const struct tow_op *whole,
                           struct tow_chain *ended);

/* Link 0 has failed `failed`, and no other link is up. Fails the ops that wait, in the same way. */
void tow_striper_fail_waiting(struct tow_striper *striper, const struct tow_op *failed,
                              struct tow_chain *ended);

/* errand.c */

/* How long link 0 waits after an errand that has failed, unless an op needs the next. */
#define TOW_ERRAND_PAUSE_NS (1000 * TOW_MS)

/* Makes the link's errand, which carries every dismissal that is due and asks about `suspect`, if
 * that is given. Returns whether the caller is to submit it, once it has let go of the lock. */
bool tow_errand_prepare(struct tow_link *link, struct tow_link *suspect, uint64_t now);

/* warden.c */

/* The step of the striper's `warden`. It is called without the lock. */
enum tow_step tow_warden_step(struct tow_task *task);

/* The striper has taken an op, which the warden may have to watch. */
void tow_warden_rouse(struct tow_striper *striper);
