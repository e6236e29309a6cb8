/* The striper's own messages. One errand may do several jobs: its answer shows that its link works
 * and that the peer runs, confirms its dismissals, and tells whether a suspect's far end is down.
 */
#include "schedule/preamble.h"
#include "schedule/share.h"

/* A path may carry handshakes and drop full packets, so a link must carry this much to come up. */
#define TRIAL_BYTES (16 * TOW_KIB)

static void note_answer(struct tow_link *link, uint64_t now)
{
    struct tow_striper *striper = link->striper;
    struct tow_errand *errand = &link->errand;
    tow_link_hear(link, errand->sent_at, now);
    for (uint64_t rest = errand->dismisses & striper->undismissed; rest; rest &= rest - 1) {
        struct tow_link *dismissed = tow_links_first(striper, rest);
        if (dismissed->event <= errand->events)
            tow_link_dismissed(dismissed);
    }
    bool is_current = link->phase != TOW_LINK_FAILING && link->event <= errand->events &&
                      !(striper->undismissed & tow_link_bit(link));
    if (is_current && !tow_carrier_unsettled(link->carrier))
        striper->unsettled &= ~tow_link_bit(link);
    if (is_current && link->phase == TOW_LINK_RESTING)
        tow_link_bring_up(link, now);
    if (errand->op.fault.status == TOW_ERR_NO_ROUTE && errand->suspect->is_suspect) {
        struct tow_fault fault =
            tow_fault_of(tow_fail(TOW_ERR_PEER_LOST, "the peer's NIC has no carrier"));
        tow_link_give_up(errand->suspect, &fault);
    }
}

static void errand_done(struct tow_op *op)
{
    struct tow_link *link = TOW_CONTAINER(op, struct tow_link, errand.op);
    struct tow_striper *striper = link->striper;
    TOW_CHAIN(ended);
    tow_queue_lock(&striper->queue);
    link->errand.is_out = false;
    free(link->errand.bytes);
    link->errand.bytes = NULL;
    bool tells_of_suspect =
        op->fault.status == TOW_ERR_NO_ROUTE && link->errand.suspect && !op->lost_link;
    if (op->fault.status == TOW_OK || tells_of_suspect) {
        note_answer(link, tow_now());
    } else if (link->number || tow_striper_has_links_up(striper)) {
        const struct tow_fault fault = tow_fault_of_link(op);
        tow_link_give_up(link, &fault);
    } else if (link->phase == TOW_LINK_WORKING) {
        link->trial_at = tow_now() + TOW_ERRAND_PAUSE_NS;
        tow_striper_fail_waiting(striper, op, &ended);
    }
    tow_striper_alert(striper);
    tow_striper_deal_and_unlock(striper, &ended);
}

/* A link's dismissal is due once it has been cut, which gives its generation. */
static void put_dismissals(struct tow_link *link, struct tow_preamble *preamble)
{
    struct tow_striper *striper = link->striper;
    struct tow_dismissal *dismissals = (struct tow_dismissal *)(preamble + 1);
    link->errand.dismisses = 0;
    for (uint64_t rest = striper->undismissed; rest; rest &= rest - 1) {
        const struct tow_link *one = tow_links_first(striper, rest);
        if (!one->is_cut)
            continue;
        dismissals[preamble->dismissals++] = (struct tow_dismissal){one->number, one->generation};
        link->errand.dismisses |= tow_link_bit(one);
    }
}

bool tow_errand_prepare(struct tow_link *link, struct tow_link *suspect, uint64_t now)
{
    struct tow_striper *striper = link->striper;
    struct tow_errand *errand = &link->errand;
    size_t size = link->phase == TOW_LINK_RESTING
                      ? TRIAL_BYTES
                      : TOW_PREAMBLE_BYTES + striper->link_count * sizeof(struct tow_dismissal);
    struct tow_preamble *preamble = calloc(1, size);
    if (!preamble)
        return false;
    *preamble = (struct tow_preamble){TOW_PREAMBLE_MARK, (uint32_t)size, striper->id,
                                      (striper->last_serial + 1) * TOW_BATCH_SLOTS,
                                      .suspect = suspect ? suspect->far_nic : 0};
    put_dismissals(link, preamble);
    tow_link_engage(link, now);
    errand->is_out = true;
    errand->sent_at = now;
    errand->events = striper->events;
    errand->suspect = suspect;
    errand->op.batch = errand->bytes = preamble;
    errand->op.batch_size = size;
    errand->op.complete = errand_done;
    errand->op.abort = TOW_OK;
    tow_op_reset(&errand->op);
    if (link->number == 0)
        link->used_at = now;
    return true;
}
