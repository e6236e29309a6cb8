#include "versions/inquiry.h"

#include "base/error.h"
#include "base/os.h"

static void drop_request(struct tow_inquiry *inquiry)
{
    if (!inquiry->request)
        return;
    struct tow_fault earlier = tow_fault_of(TOW_ERR_INVALID);
    if (tow_inquiry_is_busy(inquiry)) {
        tow_request_cancel(inquiry->request);
        tow_request_status(inquiry->request); /* so that no failure is logged as unheard */
    }
    tow_request_release(inquiry->request);
    inquiry->request = NULL;
    tow_fault_raise(&earlier);
}

/* Posts the inquiry's request, unless `status` says that it could not be made. */
static tow_status post(struct tow_inquiry *inquiry, tow_status status, tow_priority priority,
                       enum tow_inquiry_stage stage)
{
    if (status == TOW_OK)
        status = tow_request_set_priority(inquiry->request, priority);
    if (status == TOW_OK)
        status = tow_request_post(inquiry->request);
    inquiry->stage = status < 0 ? TOW_INQUIRY_IDLE : stage;
    return status < 0 ? status : TOW_PENDING;
}

/* Makes a request that reads one block, or nothing if that has no length. */
static tow_status make_read(struct tow_inquiry *inquiry, tow_rows from, void *to)
{
    drop_request(inquiry);
    size_t count = from.length != 0;
    tow_list *list = NULL;
    tow_prepared *near = NULL, *far = NULL;
    tow_status status = tow_scope_prepare(inquiry->scope, TOW_MEM_HOST, &from, count, &far);
    if (status == TOW_OK)
        status = tow_list_create(TOW_MEM_HOST, &list);
    if (status == TOW_OK && count)
        status = tow_list_add(list, (uintptr_t)to, from.length, 0);
    if (status == TOW_OK)
        status = tow_prepare_unregistered(list, far, &near);
    if (status == TOW_OK)
        status = tow_request_select(TOW_READ, near, NULL, far, NULL, count,
                                    TOW_REQUEST_DEFER_FAILURE, &inquiry->request);
    tow_prepared_release(near);
    tow_prepared_release(far);
    tow_list_destroy(list);
    return status;
}

static tow_status make_reply_read(struct tow_inquiry *inquiry, tow_rows from)
{
    struct tow_writer *reply = &inquiry->reply;
    if (!tow_grow(&reply->data, &reply->capacity, from.length, 1))
        return tow_fail_memory();
    reply->size = from.length;
    return make_read(inquiry, from, reply->data);
}

static tow_status put_question(struct tow_inquiry *inquiry, tow_scope *scope, const void *question,
                               size_t size, enum tow_inquiry_stage stage)
{
    inquiry->scope = scope;
    tow_status status = make_read(inquiry, (tow_rows){0}, NULL);
    if (status == TOW_OK)
        status = tow_request_set_question(inquiry->request, question, size);
    return post(inquiry, status, TOW_URGENT, stage);
}

tow_status tow_inquiry_tell(struct tow_inquiry *inquiry, tow_scope *scope, const void *question,
                            size_t size)
{
    return put_question(inquiry, scope, question, size, TOW_INQUIRY_TELLING);
}

tow_status tow_inquiry_ask(struct tow_inquiry *inquiry, tow_scope *desk, struct tow_ask ask,
                           const void *rest, size_t size)
{
    tow_status status =
        inquiry->token ? TOW_OK : tow_random(&inquiry->token, sizeof(inquiry->token));
    if (status != TOW_OK)
        return status;
    /* Knuth's generator, so that two inquiries that have met in one slip part again. */
    inquiry->token = inquiry->token * UINT64_C(6364136223846793005) + 1;
    inquiry->token ^= inquiry->token >> 32;
    ask.token = inquiry->token;
    struct tow_writer *question = &inquiry->reply;
    question->size = 0;
    question->failed = false;
    tow_put(question, &ask, sizeof(ask));
    tow_put(question, rest, size);
    if (question->failed)
        return tow_fail_memory();
    return put_question(inquiry, desk, question->data, question->size, TOW_INQUIRY_ASKING);
}

static uint64_t length_of(const tow_scope *scope, uint32_t area)
{
    tow_area_info info = {0};
    tow_scope_area(scope, area, &info);
    return info.block.length;
}

static tow_status malformed(const struct tow_inquiry *inquiry)
{
    return tow_fail(TOW_ERR_BAD_DATA, "a reply from \"%.100s\" is malformed",
                    tow_scope_owner(inquiry->scope));
}

tow_status tow_inquiry_read(struct tow_inquiry *inquiry, tow_scope *scope, uint32_t area)
{
    inquiry->scope = scope;
    uint64_t length = length_of(scope, area);
    if (!length || length > TOW_METADATA_MAX)
        return malformed(inquiry);
    return post(inquiry, make_reply_read(inquiry, (tow_rows){area, 1, 0, length}), TOW_NORMAL,
                TOW_INQUIRY_PLAIN);
}

tow_status tow_inquiry_post(struct tow_inquiry *inquiry, tow_request *request)
{
    drop_request(inquiry);
    inquiry->request = request;
    return post(inquiry, TOW_OK, inquiry->priority, TOW_INQUIRY_PLAIN);
}

static tow_status lost(const struct tow_inquiry *inquiry)
{
    return tow_fail(TOW_REPLY_LOST, "a reply from \"%.100s\" was overwritten before it was read",
                    tow_scope_owner(inquiry->scope));
}

static tow_status read_slip(struct tow_inquiry *inquiry)
{
    uint64_t size = sizeof(inquiry->slip);
    tow_rows slip = {TOW_DESK_SLIPS, 1, inquiry->token % TOW_SLIPS * size, size};
    return post(inquiry, make_read(inquiry, slip, &inquiry->slip), TOW_URGENT,
                TOW_INQUIRY_READING_SLIP);
}

static tow_status follow_slip(struct tow_inquiry *inquiry)
{
    const struct tow_slip *slip = &inquiry->slip;
    if (slip->token != inquiry->token || slip->crc != tow_slip_crc(slip))
        return lost(inquiry);
    if (slip->size <= sizeof(slip->short_reply)) {
        inquiry->reply.size = 0;
        tow_put(&inquiry->reply, slip->short_reply, slip->size);
        return inquiry->reply.failed ? tow_fail_memory() : TOW_OK;
    }
    uint64_t ring = length_of(inquiry->scope, TOW_DESK_RING);
    if (slip->size > tow_min(TOW_REPLY_BYTES, ring))
        return malformed(inquiry);
    tow_rows reply = {TOW_DESK_RING, 1, slip->position % ring, slip->size};
    return post(inquiry, make_reply_read(inquiry, reply), inquiry->priority,
                TOW_INQUIRY_READING_RING);
}

tow_status tow_inquiry_poll(struct tow_inquiry *inquiry)
{
    for (;;) {
        tow_status status = tow_request_status(inquiry->request);
        if (status == TOW_PENDING)
            return status;
        enum tow_inquiry_stage stage = inquiry->stage;
        inquiry->stage = TOW_INQUIRY_IDLE;
        if (status != TOW_OK || stage == TOW_INQUIRY_TELLING || stage == TOW_INQUIRY_PLAIN)
            return status;
        if (stage == TOW_INQUIRY_READING_RING)
            return tow_crc32c(0, inquiry->reply.data, inquiry->reply.size) ==
                           inquiry->slip.reply_crc
                       ? TOW_OK
                       : lost(inquiry);
        status = stage == TOW_INQUIRY_ASKING ? read_slip(inquiry) : follow_slip(inquiry);
        if (status != TOW_PENDING)
            return status;
    }
}

tow_status tow_inquiry_poll_state(struct tow_inquiry *inquiry, struct tow_desk_state *state)
{
    tow_status status = tow_inquiry_poll(inquiry);
    if (status != TOW_OK)
        return status;
    if (inquiry->reply.size != sizeof(*state))
        return malformed(inquiry);
    memcpy(state, inquiry->reply.data, sizeof(*state));
    return TOW_OK;
}

void tow_inquiry_stop(struct tow_inquiry *inquiry)
{
    drop_request(inquiry);
    inquiry->stage = TOW_INQUIRY_IDLE;
}

void tow_inquiry_abandon(struct tow_inquiry *inquiry)
{
    if ((inquiry->stage == TOW_INQUIRY_ASKING || inquiry->stage == TOW_INQUIRY_TELLING) &&
        tow_request_status(inquiry->request) == TOW_PENDING) {
        tow_request_detach(inquiry->request);
        inquiry->request = NULL;
    }
    tow_inquiry_stop(inquiry);
}

void tow_inquiry_destroy(struct tow_inquiry *inquiry)
{
    drop_request(inquiry);
    free(inquiry->reply.data);
    *inquiry = (struct tow_inquiry){0};
}

void tow_vigil_add(struct tow_vigil *vigil, const struct tow_inquiry *inquiry)
{
    if (tow_inquiry_is_busy(inquiry) && vigil->count < TOW_VIGIL_MAX)
        vigil->inquiries[vigil->count++] = inquiry;
}

void tow_vigil_keep(const struct tow_vigil *vigil)
{
    tow_request *requests[TOW_VIGIL_MAX];
    size_t count = 0;
    for (size_t i = 0; i < vigil->count; i++) {
        if (tow_inquiry_is_busy(vigil->inquiries[i]))
            requests[count++] = vigil->inquiries[i]->request;
    }
    if (count)
        tow_request_wait_any(requests, count, 1, &(size_t){0});
    else
        nanosleep(&(struct timespec){.tv_nsec = TOW_MS}, NULL);
}
