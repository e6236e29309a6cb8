#include "versions/seniors.h"

#include "base/error.h"
#include "base/log.h"

#define SILENCE_NS (2000 * TOW_MS) /* after which a senior is passed over */
#define REVIEW_NS (1000 * TOW_MS)
#define GLANCE_NS (100 * TOW_MS) /* between two asks of a senior that we are not waiting for */

enum {
    IDLE_REVIEWS = 4, /* outlast the passing over of a frozen reader further up the chain */
    WELL_AHEAD = 24   /* batches. In a chain that works, each reader is behind by fewer */
};

static void forget(struct tow_senior *senior)
{
    tow_inquiry_destroy(&senior->inquiry);
    tow_scope_destroy(senior->tensors);
    tow_scope_destroy(senior->desk);
    free(senior->card.data);
    *senior = (struct tow_senior){0};
}

/* Moves what is known of the card's reader, if anything, out of `known`. */
static struct tow_senior recall(struct tow_senior *known, struct tow_reader card)
{
    for (size_t i = 0; i < TOW_SENIORS_MAX; i++) {
        struct tow_senior senior = known[i];
        if (senior.card.data && (!senior.is_out || senior.has_turned) &&
            senior.card.size == card.size && memcmp(senior.card.data, card.data, card.size) == 0) {
            known[i] = (struct tow_senior){0};
            return (struct tow_senior){senior.card, senior.desk, senior.tensors, senior.inquiry};
        }
    }
    void *copy = malloc(card.size);
    return (struct tow_senior){{copy ? memcpy(copy, card.data, card.size) : NULL, card.size},
                               .is_out = !copy};
}

static size_t next_source(const struct tow_seniors *seniors, size_t source)
{
    while (source < seniors->count && seniors->at[source].is_out)
        source++;
    return source;
}

void tow_seniors_meet(struct tow_seniors *seniors, struct tow_reader cards,
                      struct tow_desk_state wanted)
{
    struct tow_senior known[TOW_SENIORS_MAX];
    memcpy(known, seniors->at, sizeof(known));
    *seniors = (struct tow_seniors){seniors->agent, .wanted = wanted, .reviewed_at = tow_now()};
    while (seniors->count < TOW_SENIORS_MAX) {
        uint64_t round = tow_get_u64(&cards);
        struct tow_reader card = tow_get_part(&cards, tow_get_u32(&cards));
        if (!card.size)
            break;
        seniors->at[seniors->count] = recall(known, card);
        seniors->at[seniors->count++].round = round;
    }
    for (size_t i = 0; i < TOW_SENIORS_MAX; i++)
        forget(&known[i]);
    seniors->followed = next_source(seniors, 0);
}

static const char *name_of(const struct tow_senior *senior)
{
    return senior->desk ? tow_scope_owner(senior->desk) : "";
}

void tow_seniors_drop(struct tow_seniors *seniors, size_t source)
{
    struct tow_senior *senior = &seniors->at[source];
    if (!senior->is_out)
        tow_log(TOW_LOG_INFO, "a pull does without the reader \"%s\": %s", name_of(senior),
                tow_last_error());
    senior->is_out = true;
    senior->done = 0;
    tow_inquiry_stop(&senior->inquiry);
    seniors->followed = next_source(seniors, seniors->followed);
}

static tow_status take_answer(const struct tow_seniors *seniors, struct tow_senior *senior)
{
    struct tow_inquiry *inquiry = &senior->inquiry;
    struct tow_desk_state state = {0};
    tow_status status =
        senior->tensors ? tow_inquiry_poll_state(inquiry, &state) : tow_inquiry_poll(inquiry);
    if (status == TOW_PENDING && tow_now() - senior->asked_at > SILENCE_NS)
        return tow_fail(TOW_ERR_TIMEOUT, "it has been silent for %lu ms", SILENCE_NS / TOW_MS);
    if (status != TOW_OK)
        return status == TOW_REPLY_LOST ? TOW_OK : status;
    if (!senior->tensors) {
        senior->asked_at = 0;
        return tow_scope_visit(seniors->agent, senior->desk, inquiry->reply.data,
                               inquiry->reply.size, &senior->tensors);
    }
    senior->has_turned = state.version != seniors->wanted.version ||
                         state.view != seniors->wanted.view || state.round != senior->round;
    if (senior->has_turned)
        return tow_fail(TOW_ERR_MISMATCH, "it has given up, or begun another pull");
    senior->done = tow_min(state.done, seniors->wanted.done);
    return TOW_OK;
}

static tow_status tend(const struct tow_seniors *seniors, struct tow_senior *senior, uint64_t pause)
{
    tow_status status = TOW_OK;
    if (!senior->desk)
        status = tow_scope_visit(seniors->agent, NULL, senior->card.data, senior->card.size,
                                 &senior->desk);
    else if (tow_inquiry_is_busy(&senior->inquiry))
        status = take_answer(seniors, senior);
    if (status != TOW_OK || tow_now() - senior->asked_at < pause)
        return status;
    senior->asked_at = tow_now();
    return senior->tensors ? tow_inquiry_ask(&senior->inquiry, senior->desk,
                                             (struct tow_ask){.kind = TOW_ASK_STATE}, NULL, 0)
                           : tow_inquiry_read(&senior->inquiry, senior->desk, TOW_DESK_EXHIBIT);
}

/* A short pull is over before the first review, and so connects to one senior alone. */
void tow_seniors_tend(struct tow_seniors *seniors, uint64_t next, struct tow_vigil *vigil)
{
    bool is_due = seniors->batch_ns || tow_now() - seniors->reviewed_at > REVIEW_NS / 2;
    size_t last = is_due ? next_source(seniors, seniors->followed + 1) : seniors->followed;
    for (size_t i = 0; i <= last && i < seniors->count; i++) {
        struct tow_senior *senior = &seniors->at[i];
        bool is_awaited =
            i == seniors->followed && senior->done <= next && next < seniors->wanted.done;
        if (!senior->is_out && tend(seniors, senior, is_awaited ? TOW_MS : GLANCE_NS) < 0)
            tow_seniors_drop(seniors, i);
        tow_vigil_add(vigil, &senior->inquiry);
    }
}

size_t tow_seniors_review(struct tow_seniors *seniors, uint64_t done)
{
    uint64_t now = tow_now(), gained = done - seniors->done_at_review;
    if (now - seniors->reviewed_at < REVIEW_NS)
        return SIZE_MAX;
    seniors->batch_ns = (now - seniors->reviewed_at) / tow_max(gained, 1);
    seniors->reviewed_at = now;
    seniors->done_at_review = done;
    seniors->idle_reviews = gained ? 0 : seniors->idle_reviews + 1;
    if (seniors->idle_reviews >= IDLE_REVIEWS) /* whatever the cause, the owners have it all */
        seniors->followed = seniors->count;
    /* One that was passed over and has kept pace is followed again, which frees a link. */
    size_t nearest = 0;
    while (nearest < seniors->followed && (!gained || seniors->at[nearest].is_out ||
                                           seniors->at[nearest].done + WELL_AHEAD / 4 < done))
        nearest++;
    bool returns = nearest < seniors->followed;
    seniors->followed = nearest;
    if (returns || nearest == seniors->count)
        return SIZE_MAX;
    size_t beyond = next_source(seniors, nearest + 1);
    uint64_t lead = tow_seniors_done(seniors, beyond);
    return lead > seniors->at[nearest].done + WELL_AHEAD ||
                   (lead == seniors->wanted.done && lead > done)
               ? beyond
               : SIZE_MAX;
}

void tow_seniors_judge(struct tow_seniors *seniors, size_t source, uint64_t batch_ns)
{
    if (source <= seniors->followed || 2 * batch_ns >= seniors->batch_ns)
        return;
    tow_log(TOW_LOG_INFO,
            "a pull passes over the reader \"%s\", from which a batch takes %lu us, and not %lu",
            name_of(&seniors->at[seniors->followed]), seniors->batch_ns / TOW_US,
            batch_ns / TOW_US);
    seniors->followed = next_source(seniors, source);
}

void tow_seniors_rest(struct tow_seniors *seniors)
{
    for (size_t i = 0; i < seniors->count; i++)
        tow_inquiry_stop(&seniors->at[i].inquiry);
}

void tow_seniors_destroy(struct tow_seniors *seniors)
{
    while (seniors->count)
        forget(&seniors->at[--seniors->count]);
}
