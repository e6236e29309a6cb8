#include "engines/objects/write.h"

#include "base/log.h"
#include "base/os.h"
#include "engines/objects/call.h"
#include "schedule/verdicts.h"

#define DROP_FOR_NS (600000 * TOW_MS)
#define UNSETTLED_NAP_NS (5 * TOW_MS)

/* The writing of one object. */
struct upload {
    struct tow_chain node;
    struct tow_strand strand;
    struct tow_chore *chore;
    struct tow_object_shape shape;
    uint64_t drop_until; /* when to stop asking the server to drop it */
    unsigned next_part, threads;
    unsigned sweeps; /* how often another writer has made the server discard its parts */
    struct tow_object_receipt *receipts;
    char *id;      /* escaped; set while the upload is open */
    char mark[33]; /* a random number, for the header `mark` */
    atomic_bool failed;
    bool done, offers_crc;
    char key[];
};

struct writing {
    struct tow_chore chore;
    struct tow_object_layout layout;
    bool laid_out;
    size_t working;           /* uploads that have not failed */
    struct tow_chain uploads; /* valid once laid out */
};

static const struct tow_object_dialect *dialect_of(const struct tow_chore *chore)
{
    return tow_object_service_of(chore->pool)->dialect;
}

static const struct tow_object_uploads *rules_of(const struct upload *upload)
{
    return &dialect_of(upload->chore)->uploads;
}

/* Whether the object will not be written, so that only dropping an open upload is left to do. */
static bool is_lost(const struct upload *upload)
{
    return upload->failed || upload->chore->halted;
}

static void fail(struct upload *upload, tow_status status, bool general)
{
    struct tow_chore *chore = upload->chore;
    if (is_lost(upload))
        return;
    upload->failed = true;
    ((struct writing *)chore)->working--;
    tow_strand_rest(&upload->strand);
    if (general) {
        tow_chore_fail(chore, status);
        return;
    }
    for (size_t i = 0; i < upload->shape.tile_count; i++)
        tow_op_fail_blocks(chore->op, upload->shape.tiles[i].first, upload->shape.tiles[i].pairs,
                           status);
    tow_chore_interrupt(chore);
}

static struct tow_object_call call_of(struct upload *upload, const char *method)
{
    return (struct tow_object_call){
        .method = method, .key = upload->key, .given_up = &upload->failed};
}

/* Makes a call about the open upload, or one of its parts. */
static tow_status call_on(struct tow_object_thread *thread, const struct upload *upload,
                          struct tow_object_call *call, unsigned part)
{
    struct tow_writer query = {0};
    rules_of(upload)->query(&query, upload->id, part);
    call->query = tow_text_of(&query);
    tow_status status = query.failed ? tow_fail_memory() : tow_object_call(thread, call);
    free(query.data);
    return status;
}

/* Releases the lock for the call that replaces the object. First it waits for any cancelled write
 * of that key whose last byte has left, which could otherwise land on top of this write. */
static void begin_commit(struct tow_object_thread *thread, struct upload *upload)
{
    while (!is_lost(upload) && tow_object_pool_unsettled(thread->pool, upload->key)) {
        tow_chore_step_unlock(thread);
        tow_http_connection_nap(&thread->connection, tow_now() + UNSETTLED_NAP_NS);
        tow_chore_step_lock(thread);
    }
    thread->commits = upload->key;
    tow_chore_step_unlock(thread);
}

static void end_commit(struct tow_object_thread *thread, struct upload *upload,
                       const struct tow_object_call *call, tow_status status)
{
    if (status != TOW_OK && call->unanswered)
        tow_log(
            TOW_LOG_WARN,
            "the server has all of a failed or cancelled write of \"%.200s\" and did not answer, "
            "so it may yet apply it",
            upload->key);
    tow_chore_step_lock(thread);
    thread->commits = NULL;
    upload->done = status == TOW_OK;
    if (status != TOW_OK)
        fail(upload, status, call->general);
}

static void put_whole(struct tow_object_thread *thread, struct upload *upload)
{
    struct tow_object_call call = call_of(upload, "PUT");
    struct tow_object_body body = {upload->chore, &upload->shape, 0, upload->shape.size};
    call.size = body.size;
    call.body = &body;
    call.lingers = true;
    call.offers_crc = tow_object_service_offers_crc(tow_object_service_of(thread->pool));
    begin_commit(thread, upload);
    tow_status status = tow_object_call(thread, &call);
    tow_stage_give(&body.stage);
    end_commit(thread, upload, &call, status);
}

/* The call lingers because only its reply names the upload that a cancel has to drop. */
static void open_upload(struct tow_object_thread *thread, struct upload *upload)
{
    struct tow_object_call call = call_of(upload, "POST");
    call.query = rules_of(upload)->open_query;
    call.root = rules_of(upload)->open_root;
    call.mark = upload->mark;
    call.offers_crc = tow_object_service_offers_crc(tow_object_service_of(thread->pool));
    call.lingers = true;
    tow_chore_step_unlock(thread);
    uint8_t mark[16] = {0};
    struct tow_writer id = {0};
    upload->receipts = calloc(upload->shape.parts, sizeof(*upload->receipts));
    tow_status status = upload->receipts ? tow_random(mark, sizeof(mark)) : tow_fail_memory();
    tow_hex_text(mark, sizeof(mark), upload->mark);
    if (status == TOW_OK && call.query)
        status = tow_object_call(thread, &call);
    if (status == TOW_OK)
        tow_put_escaped(&id, call.query ? call.reply.upload_id : upload->mark, false);
    if (status == TOW_OK && (id.failed || !id.size))
        status = id.failed ? tow_fail_memory()
                           : tow_fail(TOW_ERR_IO, "object \"%.200s\": the server named no upload",
                                      upload->key);
    if (call.unanswered)
        tow_log(TOW_LOG_WARN,
                "the server did not answer when an upload of \"%.200s\" was opened, so an empty "
                "one may stay open there",
                upload->key);
    tow_chore_step_lock(thread);
    if (status == TOW_OK) {
        upload->id = (char *)id.data;
        upload->offers_crc = call.offers_crc;
    } else {
        free(id.data);
        fail(upload, status, call.general);
    }
}

static void put_part(struct tow_object_thread *thread, struct upload *upload)
{
    unsigned part = upload->next_part++;
    struct tow_object_call call = call_of(upload, "PUT");
    uint64_t start = part * upload->shape.part_size;
    call.size = tow_min(upload->shape.part_size, upload->shape.size - start);
    struct tow_object_body body = {upload->chore, &upload->shape, start, call.size,
                                   .counted = upload->sweeps ? call.size : 0};
    call.body = &body;
    call.offers_crc = upload->offers_crc;
    tow_chore_step_unlock(thread);
    tow_status status = call_on(thread, upload, &call, part + 1);
    tow_stage_give(&body.stage);
    tow_chore_step_lock(thread);
    if (status != TOW_OK) {
        fail(upload, status, call.general);
        return;
    }
    memcpy(upload->receipts[part].etag, call.reply.etag, TOW_ETAG_SIZE);
    if (call.offers_crc)
        memcpy(upload->receipts[part].crc, call.reply.crc, TOW_OBJECT_CRC_TEXT);
}

/* The server forgets an upload once it is complete, so a 404 may only mean that the reply to an
 * earlier attempt was lost. The object then carries this upload's mark. */
static tow_status confirm(struct tow_object_thread *thread, struct upload *upload,
                          tow_status status)
{
    struct tow_fault fault = tow_fault_of(status);
    struct tow_object_call head = call_of(upload, "HEAD");
    if (tow_object_call(thread, &head) == TOW_OK && strcmp(head.reply.mark, upload->mark) == 0 &&
        head.reply.length == upload->shape.size)
        return TOW_OK;
    return tow_fault_raise(&fault);
}

static void complete(struct tow_object_thread *thread, struct upload *upload)
{
    const struct tow_object_uploads *rules = rules_of(upload);
    begin_commit(thread, upload);
    struct tow_writer body = {0};
    rules->list(&body, upload->id, upload->receipts, upload->shape.parts);
    struct tow_object_call call = call_of(upload, rules->complete_method);
    call.text = tow_text_of(&body);
    call.size = body.size;
    call.root = rules->complete_root;
    call.mark = rules->open_query ? NULL : upload->mark;
    call.lingers = true;
    tow_status status = body.failed ? tow_fail_memory() : call_on(thread, upload, &call, 0);
    if (status != TOW_OK && (call.reply.status == 404 || call.swept))
        status = confirm(thread, upload, status);
    free(body.data);
    if (status == TOW_OK || !call.swept ||
        upload->sweeps == tow_object_service_of(thread->pool)->settings->retries) {
        end_commit(thread, upload, &call, status);
        return;
    }
    tow_chore_step_lock(thread);
    thread->commits = NULL;
    upload->sweeps++;
    upload->next_part = 0;
}

static void drop(struct tow_object_thread *thread, struct upload *upload)
{
    struct tow_object_call call = {.method = "DELETE", .key = upload->key, .insists = true};
    if (!upload->drop_until)
        upload->drop_until = tow_now() + DROP_FOR_NS;
    tow_chore_step_unlock(thread);
    tow_status status = call_on(thread, upload, &call, 0);
    bool gone = status == TOW_OK || call.reply.status == 404;
    bool again = !gone && call.passing && tow_now() < upload->drop_until;
    if (!gone && !again)
        tow_log(TOW_LOG_WARN, "an unfinished upload of \"%.200s\" stays open on the server: %s",
                upload->key, tow_last_error());
    tow_chore_step_lock(thread);
    if (!again) {
        free(upload->id);
        upload->id = NULL;
    }
}

static void discard(struct upload *upload)
{
    ((struct writing *)upload->chore)->working -= !upload->failed;
    tow_strand_close(&upload->strand);
    tow_chain_remove(&upload->node);
    free(upload->receipts);
    free(upload->id);
    free(upload);
}

static bool has_part_to_send(const struct upload *upload)
{
    return !is_lost(upload) && upload->id && upload->next_part < upload->shape.parts;
}

/* Offers the upload's next step, or frees it if it is over. Only parts go side by side; any other
 * step waits until those have ended. */
static void review(struct upload *upload)
{
    bool is_on_server = upload->id && rules_of(upload)->open_query;
    if (!upload->threads && (upload->done || (is_lost(upload) && !is_on_server)))
        discard(upload);
    else if (!upload->threads || has_part_to_send(upload))
        tow_strand_offer(&upload->strand);
}

static void take_step(struct tow_object_thread *thread, struct upload *upload)
{
    void (*action)(struct tow_object_thread *, struct upload *);
    if (has_part_to_send(upload))
        action = put_part;
    else if (upload->id)
        action = is_lost(upload) ? drop : complete;
    else
        action = upload->shape.parts > 1 ? open_upload : put_whole;
    if (action != put_part || upload->next_part + 1 == upload->shape.parts)
        tow_strand_rest(&upload->strand);
    upload->threads++;
    action(thread, upload);
    upload->threads--;
    review(upload);
}

static void add_upload(struct writing *writing)
{
    struct tow_chore *chore = &writing->chore;
    struct tow_object_shape shape =
        tow_object_layout_take(&writing->layout, chore->pool->part_size);
    size_t key_size = strlen(shape.tiles->key) + 1;
    struct upload *upload = calloc(1, sizeof(*upload) + key_size);
    if (!upload) {
        tow_chore_fail(chore, tow_fail_memory());
        return;
    }
    memcpy(upload->key, shape.tiles->key, key_size);
    upload->chore = chore;
    upload->shape = shape;
    if (!tow_strand_open(&upload->strand, chore, upload->key)) {
        free(upload);
        return;
    }
    tow_chain_append(&writing->uploads, &upload->node);
    writing->working++;
}

static void lay_out(struct writing *writing, struct tow_object_thread *thread)
{
    struct tow_chore *chore = &writing->chore;
    struct tow_object_layout layout = {0};
    tow_status status = TOW_OK;
    tow_chore_step_unlock(thread);
    if (tow_chore_enter(chore)) {
        status = tow_object_layout_make(chore->op->plan, &dialect_of(chore)->limits, &layout);
        tow_chore_leave(chore);
    }
    tow_chore_step_lock(thread);
    writing->layout = layout;
    writing->laid_out = true;
    tow_chain_init(&writing->uploads);
    if (status != TOW_OK)
        tow_chore_fail(chore, status);
}

/* The chore's own steps lay the op out, and then add one upload each. Uploads that have begun come
 * first, so there are about as many of them as there are threads. */
static void step(struct tow_strand *strand, struct tow_object_thread *thread)
{
    struct tow_chore *chore = strand->chore;
    struct writing *writing = (struct writing *)chore;
    if (strand != &chore->own) {
        take_step(thread, TOW_CONTAINER(strand, struct upload, strand));
        return;
    }
    tow_strand_rest(strand);
    if (writing->laid_out)
        add_upload(writing);
    else
        lay_out(writing, thread);
    if (!chore->halted && writing->layout.taken < writing->layout.count)
        tow_strand_offer(strand);
}

static enum tow_chore_phase phase(struct tow_chore *chore)
{
    struct writing *writing = (struct writing *)chore;
    if (!chore->halted &&
        (!writing->laid_out || writing->working || writing->layout.taken < writing->layout.count))
        return TOW_CHORE_WORKING;
    return writing->laid_out && !tow_chain_empty(&writing->uploads) ? TOW_CHORE_TIDYING
                                                                    : TOW_CHORE_FINISHED;
}

static void tidy(struct tow_chore *chore)
{
    struct writing *writing = (struct writing *)chore;
    if (!writing->laid_out)
        return;
    tow_chain_each (node, &writing->uploads)
        review(TOW_CONTAINER(node, struct upload, node));
}

static void destroy(struct tow_chore *chore)
{
    free(((struct writing *)chore)->layout.tiles);
}

const struct tow_chore_kind tow_object_writing = {sizeof(struct writing), step, phase, destroy,
                                                  tidy};

tow_status tow_object_vet(const struct tow_plan *plan, tow_direction direction,
                          const struct tow_object_limits *limits)
{
    struct tow_object_layout layout = {0};
    tow_status status =
        direction == TOW_WRITE ? tow_object_layout_make(plan, limits, &layout) : TOW_OK;
    free(layout.tiles);
    return status;
}
