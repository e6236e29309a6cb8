/* Finds out which of a striper's links work. It runs only while the striper has ops, and briefly
 * afterwards.
 *
 * A link that has work and is silent becomes a suspect. The warden then asks both hosts whether its
 * NIC has lost its carrier, which gives it up at once. The target is asked by errands on the other
 * links. If those are answered and the silence lasts, the fault is the link's and not the peer's,
 * and it is given up too. */
#include "schedule/share.h"

#define TICK_NS (5 * TOW_MS)
#define SUSPICION_NS (10 * TOW_MS)

/* TCP takes 200 ms to repeat a packet that was lost at the end of a burst. */
#define SILENCE_NS (400 * TOW_MS)

/* A peer that has only been paused catches up on all its links within this time. */
#define GRACE_NS (100 * TOW_MS)

/* How long a trial may take, or a carrier that says that it is connecting; and how long errands go
 * on after the last op. */
#define PATIENCE_NS (5000 * TOW_MS)

/* What one step has decided, as sets of links, and when it wants the next. */
struct look {
    uint64_t now, next;
    uint64_t checks, cuts, errands;
    bool is_in_use; /* there are ops, or there have just been */
    bool is_idle;   /* there has been none for PATIENCE_NS */
};

static void look_again_at(struct look *look, uint64_t time)
{
    look->next = tow_min(look->next, time);
}

static void give_up(struct tow_link *link, const char *reason)
{
    struct tow_fault fault = tow_fault_of(tow_fail(TOW_ERR_PEER_LOST, "%s", reason));
    tow_link_give_up(link, &fault);
}

/* The target may be slow with certain bytes on any link, as when it pages them in. So each link
 * gets twice as long for a share as the last that fell silent under it. */
static uint64_t limit_of(const struct tow_link *link)
{
    uint64_t silences = 0, limit = tow_max(SILENCE_NS, 8 * link->pace.round_trip);
    tow_chain_each (node, &link->shares)
        silences = tow_max(silences, tow_share_of(node)->silences);
    return tow_max(limit << silences, tow_link_is_connecting(link) ? PATIENCE_NS : 0);
}

static bool is_heard_elsewhere(const struct tow_link *link, uint64_t since)
{
    bool is_heard = false;
    for (unsigned i = 0; i < link->striper->link_count; i++)
        is_heard |= i != link->number && link->striper->links[i]->heard_at >= since;
    return is_heard;
}

static void judge(struct tow_link *link, uint64_t quiet_at, struct look *look)
{
    uint64_t limit = limit_of(link);
    if (!link->witness_at && is_heard_elsewhere(link, quiet_at + limit / 2))
        link->witness_at = look->now;
    if (!link->witness_at || look->now < tow_max(quiet_at + limit, link->witness_at + GRACE_NS))
        return;
    tow_chain_each (node, &link->shares)
        tow_share_of(node)->silences++;
    give_up(link, "it is silent, while the peer answers on another");
}

static bool is_trusted(const struct tow_link *link)
{
    return link->phase == TOW_LINK_WORKING && !link->is_suspect;
}

/* Whether a link other than link 0 seems sound, so that link 0 is not needed. */
static bool has_trusted_link(const struct tow_striper *striper)
{
    bool any = false;
    for (unsigned i = 1; i < striper->link_count; i++)
        any |= is_trusted(striper->links[i]);
    return any;
}

/* For a link that is working and busy. */
static void mind_silence(struct tow_link *link, struct look *look)
{
    uint64_t moved_at = link->carrier->ops->moved_at(link->carrier, &link->errand.op);
    uint64_t quiet_at = tow_max(moved_at, tow_max(link->busy_at, link->answered_at));
    look_again_at(look, look->now + TICK_NS);
    uint64_t suspect_at = quiet_at + SUSPICION_NS + 2 * link->pace.round_trip;
    if (look->now < suspect_at) {
        link->is_suspect = false;
        look_again_at(look, suspect_at);
        return;
    }
    if (link->number == 0 && has_trusted_link(link->striper) && !tow_link_is_connecting(link)) {
        give_up(link, "other links are up");
        return;
    }
    if (!link->is_suspect)
        link->ask_at = link->witness_at = 0;
    link->is_suspect = true;
    if (look->now >= link->ask_at) {
        link->ask_at = look->now + tow_min(look->now - quiet_at, SILENCE_NS / 4);
        link->wants_witness = link->number;
        look->checks |= link->number ? tow_link_bit(link) : 0;
    }
    judge(link, quiet_at, look);
}

static void mind(struct tow_link *link, struct look *look)
{
    bool is_spare = link->number == 0 && has_trusted_link(link->striper);
    bool is_on_trial = link->phase == TOW_LINK_RESTING && link->errand.is_out;
    if (link->errand.is_out &&
        (look->is_idle || (is_on_trial && look->now >= link->errand.sent_at + PATIENCE_NS)))
        give_up(link, "it does not answer");
    else if (is_on_trial)
        look_again_at(look, link->errand.sent_at + PATIENCE_NS);
    else if (link->phase == TOW_LINK_WORKING && tow_link_is_busy(link))
        mind_silence(link, look);
    else if (link->phase == TOW_LINK_WORKING && is_spare && link->used_at)
        give_up(link, "other links are up"); /* which closes its connections */
    else
        link->is_suspect = link->wants_witness = false;

    if (link->phase == TOW_LINK_FAILING && !link->is_cut)
        look->cuts |= tow_link_bit(link);
    else if (link->phase == TOW_LINK_FAILING && !tow_link_is_busy(link))
        tow_link_rest(link, look->now);
}

/* The suspect that has waited longest to be asked about, or NULL. */
static struct tow_link *next_suspect(const struct tow_striper *striper)
{
    struct tow_link *next = NULL;
    for (unsigned i = 1; i < striper->link_count; i++) {
        struct tow_link *link = striper->links[i];
        if (link->wants_witness && link->is_suspect && (!next || link->ask_at < next->ask_at))
            next = link;
    }
    return next;
}

static bool is_due_for_trial(const struct tow_link *link, struct look *look)
{
    if (look->is_in_use && link->trial_at > look->now)
        look_again_at(look, link->trial_at);
    return look->is_in_use && link->trial_at <= look->now;
}

/* Every link that seems sound gets the errand, since any of them may have failed unseen. Link 0
 * stands in if there is none. As a witness it waits a while, or each pause of the peer would make
 * it connect. */
static void plan_errands(struct tow_striper *striper, struct look *look)
{
    struct tow_link *suspect = next_suspect(striper);
    for (unsigned i = 0; i < striper->link_count; i++) {
        struct tow_link *link = striper->links[i];
        bool is_due = striper->undismissed || (striper->unsettled & tow_link_bit(link));
        if (link->phase == TOW_LINK_RESTING)
            is_due = is_due_for_trial(link, look);
        else if (i)
            is_due = link->phase == TOW_LINK_WORKING && (is_due || (suspect && is_trusted(link)));
        else if (tow_striper_has_links_up(striper))
            is_due = !has_trusted_link(striper) && suspect &&
                     look->now > suspect->answered_at + SILENCE_NS / 2;
        else
            is_due &=
                striper->undismissed && (striper->queue.op_count || look->now >= link->trial_at);
        if (!is_due || link->errand.is_out || link->phase == TOW_LINK_FAILING ||
            !tow_errand_prepare(link, link == suspect ? NULL : suspect, look->now))
            continue;
        look->errands |= tow_link_bit(link);
        look_again_at(look, look->now + TICK_NS);
    }
    if (suspect && look->errands)
        suspect->wants_witness = false;
    if (striper->undismissed || striper->unsettled)
        look_again_at(look, look->now + TOW_ERRAND_PAUSE_NS);
}

/* Without the lock. Each cut or failure alerts the warden, so another step follows. */
static void act(struct tow_striper *striper, const struct look *look)
{
    for (uint64_t rest = look->checks | look->cuts | look->errands; rest; rest &= rest - 1) {
        struct tow_link *link = tow_links_first(striper, rest);
        if (look->errands & tow_link_bit(link))
            link->carrier->ops->submit(link->carrier, &link->errand.op);
        bool cuts = look->cuts & tow_link_bit(link);
        uint64_t generation = cuts ? striper->ops->cut(striper, link) : 0;
        if (!cuts && !((look->checks & tow_link_bit(link)) && striper->ops->is_down(striper, link)))
            continue;
        tow_queue_lock(&striper->queue);
        if (cuts) {
            link->generation = generation;
            link->is_cut = true;
            tow_striper_alert(striper);
        } else {
            give_up(link, "its NIC has no carrier");
        }
        tow_queue_unlock(&striper->queue);
    }
}

/* Under the lock, which it lets go of meanwhile. */
static void survey(struct tow_striper *striper, uint64_t now)
{
    striper->survey_at = TOW_NEVER;
    tow_queue_unlock(&striper->queue);
    uint64_t pause = striper->ops->survey(striper);
    tow_queue_lock(&striper->queue);
    striper->survey_at = tow_min(striper->survey_at, now + tow_min(pause, TOW_NEVER - now));
}

enum tow_step tow_warden_step(struct tow_task *task)
{
    struct tow_striper *striper = TOW_CONTAINER(task, struct tow_striper, warden);
    TOW_CHAIN(ended);
    tow_queue_lock(&striper->queue);
    bool is_in_use = striper->queue.op_count || striper->has_taken;
    striper->has_taken = false;
    if (is_in_use && !striper->is_closed && tow_now() >= striper->survey_at)
        survey(striper, tow_now());
    striper->look_at = 0; /* what this step finds needs no alert */
    struct look look = {tow_now(), TOW_NEVER, .is_in_use = is_in_use};
    striper->used_at = is_in_use ? look.now : striper->used_at;
    look.is_idle = look.now >= striper->used_at + PATIENCE_NS;
    bool has_choice = striper->link_count > 1 && !striper->is_closed;
    for (unsigned i = 0; has_choice && i < striper->link_count; i++)
        mind(striper->links[i], &look);
    if (has_choice && !look.is_idle && !look.cuts)
        plan_errands(striper, &look);
    if (is_in_use && !striper->is_closed)
        look_again_at(&look, has_choice ? look.now + TICK_NS : striper->survey_at);
    striper->look_at = look.next;
    tow_task_wake_at(task, look.next);
    tow_striper_deal_and_unlock(striper, &ended);
    act(striper, &look);
    return TOW_STEP_IDLE;
}

void tow_warden_rouse(struct tow_striper *striper)
{
    bool is_news = !striper->has_taken;
    striper->has_taken = true;
    uint64_t due = is_news && striper->link_count > 1 ? tow_now() + TICK_NS : striper->survey_at;
    if (striper->look_at <= due)
        return;
    striper->look_at = due;
    tow_task_defer(&striper->warden);
}
