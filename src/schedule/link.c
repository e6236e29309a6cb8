/* The phases of a link. */
#include "base/log.h"
#include "schedule/share.h"

/* A link that has failed rests for a time that doubles with each failure, until it has lasted for
 * STABLE_NS. */
#define REST_FIRST_NS (100 * TOW_MS)
#define REST_MOST_NS (4000 * TOW_MS)
#define STABLE_NS (2000 * TOW_MS)

/* A trial costs no request anything, so it is soon repeated if the link has worked before. A link
 * that never has may join two hosts' private networks. */
#define REST_MISSED_NS (500 * TOW_MS)
#define REST_UNPROVEN_NS (60000 * TOW_MS)

struct tow_fault tow_fault_of_link(const struct tow_op *failed)
{
    if (failed->fault.message[0])
        return failed->fault;
    if (failed->fault.status == TOW_ERR_TIMEOUT)
        return (struct tow_fault){TOW_ERR_TIMEOUT, "the connection has stalled"};
    return (struct tow_fault){TOW_ERR_PEER_LOST, "the connection broke"};
}

void tow_striper_alert(struct tow_striper *striper)
{
    if (striper->look_at && !striper->is_closed)
        tow_task_wake(&striper->warden);
    striper->look_at = 0;
}

void tow_link_engage(struct tow_link *link, uint64_t now)
{
    if (!tow_link_is_busy(link))
        link->busy_at = now;
    if (!link->share_count) {
        tow_poke(&link->vouched_at, tow_peek(&link->striper->moved_at));
        tow_pace_resume(&link->pace, now);
    }
}

void tow_link_hear(struct tow_link *link, uint64_t sent_at, uint64_t now)
{
    link->heard_at = tow_max(link->heard_at, sent_at);
    link->answered_at = now;
    link->is_suspect = false;
}

void tow_link_give_up(struct tow_link *link, const struct tow_fault *fault)
{
    struct tow_striper *striper = link->striper;
    if (link->phase == TOW_LINK_FAILING)
        return;
    if (link->phase == TOW_LINK_WORKING) {
        striper->working &= ~tow_link_bit(link);
        striper->undismissed |= tow_link_bit(link);
        link->event = ++striper->events;
        link->is_untold = link->number;
        link->failures += link->number != 0;
        if (tow_now() > link->returned_at + STABLE_NS)
            link->rest = 0;
    }
    /* A trial that meets only silence says less than the failure before it. */
    if (link->phase == TOW_LINK_WORKING || !link->returned_at)
        link->fault = *fault;
    link->phase = TOW_LINK_FAILING;
    link->is_cut = link->is_suspect = link->wants_witness = false;
    tow_chain_each (node, &link->shares) {
        int none = TOW_OK;
        atomic_compare_exchange_strong(&tow_share_of(node)->op.abort, &none, TOW_ERR_PEER_LOST);
    }
    link->errand.op.abort = TOW_ERR_PEER_LOST;
    tow_striper_alert(striper);
}

static void start_working(struct tow_link *link)
{
    link->phase = TOW_LINK_WORKING;
    link->striper->working |= tow_link_bit(link);
    tow_pace_init(&link->pace);
}

void tow_link_rest(struct tow_link *link, uint64_t now)
{
    bool was_trial = !link->used_at;
    link->used_at = 0;
    if (link->number == 0) {
        start_working(link);
        return;
    }
    link->phase = TOW_LINK_RESTING;
    link->rest = tow_min(tow_max(2 * link->rest, REST_FIRST_NS),
                         link->returned_at ? REST_MOST_NS : REST_UNPROVEN_NS);
    bool is_missed = was_trial && link->returned_at;
    link->trial_at = now + (is_missed ? tow_min(link->rest, REST_MISSED_NS) : link->rest);
}

void tow_link_bring_up(struct tow_link *link, uint64_t now)
{
    tow_log(link->failures ? TOW_LOG_WARN : TOW_LOG_INFO, "the link %s to \"%s\" works%s",
            link->name, link->striper->peer, link->failures ? " again" : "");
    link->returned_at = link->used_at = now;
    start_working(link);
}

/* Only now is it known that the fault was the link's, and not the peer's. */
void tow_link_dismissed(struct tow_link *link)
{
    struct tow_striper *striper = link->striper;
    striper->undismissed &= ~tow_link_bit(link);
    /* Link 0 works again before its dismissal, which does not cover what it has sent since. */
    if (link->phase != TOW_LINK_WORKING || !link->used_at)
        striper->unsettled &= ~tow_link_bit(link);
    if (link->is_untold)
        tow_log(TOW_LOG_WARN, "the link %s to \"%s\" is off until it works again: %s", link->name,
                striper->peer, link->fault.message);
    link->is_untold = false;
}

void tow_link_unsettle(struct tow_link *link)
{
    struct tow_striper *striper = link->striper;
    striper->unsettled |= tow_link_bit(link);
    link->event = ++striper->events;
    if (striper->link_count > 1)
        tow_striper_alert(striper);
}

void tow_link_describe(const struct tow_link *link, tow_link_info *info)
{
    *info = (tow_link_info){.rate = (uint64_t)(link->pace.rate * 1e9),
                            .bytes = link->bytes,
                            .failures = link->failures};
    memcpy(info->name, link->name, sizeof(info->name));
    if (link->number == 0 && tow_striper_has_links_up(link->striper)) {
        info->state = TOW_LINK_SPARE;
    } else if (link->number ? link->phase != TOW_LINK_WORKING : link->fault.status != TOW_OK) {
        info->state = TOW_LINK_DOWN;
        tow_text_copy(info->reason, sizeof(info->reason), link->fault.message);
    }
}
