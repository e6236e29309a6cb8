/* A WRITE: one PUT for each small object, and a multipart upload for each large one. */
#include "backends/s3/layout.h"
#include "backends/s3/pool.h"
#include "base/copy.h"
#include "base/log.h"
#include "base/os.h"
#include "engines/staging/stage.h"
#include "schedule/verdicts.h"

#include <stdlib.h>
#include <string.h>

#define DROP_FOR_NS (600000 * TOW_MS)
#define UNSETTLED_NAP_NS (5 * TOW_MS)

enum {
    PARTS_MAX = 10000
};

/* What the server said of a part, and wants back at the end. */
struct receipt {
    char etag[TOW_S3_TAG_SIZE], crc[TOW_S3_CRC_TEXT];
};

struct upload {
    struct tow_chain node;
    struct tow_s3_job *job;
    const struct tow_s3_tile *tiles;
    size_t tile_count;
    uint64_t size, part_size, drop_until;
    unsigned parts, next_part, workers;
    struct receipt *receipts;
    char *id; /* escaped; set while the server holds an open upload */
    char mark[33];
    atomic_bool failed;
    bool done, offers_crc;
    char key[];
};

struct writing {
    struct tow_s3_job job;
    struct tow_s3_layout layout;
    size_t next_tile;
    bool begun, laid_out;
    struct tow_chain uploads; /* valid once laid out */
};

struct sending {
    struct tow_s3_call call;
    struct upload *upload;
    uint64_t start; /* of its body in the object */
    struct tow_stage *stage;
    uint64_t staged_at;
};

static bool is_lost(const struct upload *upload)
{
    return upload->failed || upload->job->halted;
}

static bool wanted(struct tow_s3_call *call)
{
    return !is_lost(TOW_CONTAINER(call, struct sending, call)->upload);
}

static const struct tow_s3_tile *tile_at(const struct upload *upload, uint64_t offset)
{
    size_t low = 0, high = upload->tile_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(upload->tiles[middle].offset <= offset ? &low : &high) = middle;
    }
    return &upload->tiles[low];
}

/* Fills the stage from `at` in the object on, as far as the body goes. */
static tow_status fetch(struct sending *sending, uint64_t at)
{
    const struct tow_s3_tile *tile = tile_at(sending->upload, at);
    tow_status status = sending->stage ? TOW_OK : tow_stage_take(tile->memory, &sending->stage);
    if (status != TOW_OK)
        return status;
    struct tow_stage *stage = sending->stage;
    uint64_t end = tow_min(sending->start + sending->call.size, at + TOW_STAGE_BYTES);
    tow_stage_clear(stage);
    for (sending->staged_at = at; at < end && stage->count < TOW_STAGE_SPANS; tile++) {
        uint64_t length = tow_min(end, tile->offset + tile->length) - at;
        tow_stage_add(stage, tile->memory, tile->local + (at - tile->offset), length);
        at += length;
    }
    status = tow_stage_wait(stage, tow_stage_fetch(stage, stage->size));
    if (status != TOW_OK)
        tow_stage_clear(stage);
    return status;
}

static tow_status gather_staged(struct sending *sending, uint64_t at, char *bytes, size_t size)
{
    for (size_t length; size; at += length, bytes += length, size -= length) {
        bool held = sending->stage && at - sending->staged_at < sending->stage->size;
        tow_status status = held ? TOW_OK : fetch(sending, at);
        if (status != TOW_OK)
            return status;
        length = tow_min(size, sending->staged_at + sending->stage->size - at);
        memcpy(bytes, sending->stage->bytes + (at - sending->staged_at), length);
    }
    return TOW_OK;
}

/* The only place where a WRITE touches the caller's memory. */
static tow_status gather(struct tow_s3_call *call, uint64_t at, void *to, size_t size)
{
    struct sending *sending = TOW_CONTAINER(call, struct sending, call);
    if (!tow_s3_job_enter(sending->upload->job))
        return TOW_ERR_CANCELED;
    char *bytes = to;
    at += sending->start;
    bool staged = sending->upload->job->op->plan->local.type == TOW_MEM_CUDA;
    tow_status status = staged ? gather_staged(sending, at, bytes, size) : TOW_OK;
    for (const struct tow_s3_tile *tile = tile_at(sending->upload, at); !staged && size; tile++) {
        size_t length = tow_min(size, tile->offset + tile->length - at);
        struct tow_move move = {bytes, tow_pointer(tile->local + (at - tile->offset)), length};
        status = tow_copy_safely(&move, 1, false, length && tile->memory->facts.fragile);
        if (status != TOW_OK)
            break;
        bytes += length;
        at += length;
        size -= length;
    }
    tow_s3_job_leave(sending->upload->job);
    return status;
}

static void fail(struct upload *upload, tow_status status, bool general)
{
    struct tow_s3_job *job = upload->job;
    if (is_lost(upload))
        return;
    upload->failed = true;
    if (general) {
        tow_s3_job_fail(job, status);
        return;
    }
    for (size_t i = 0; i < upload->tile_count; i++)
        tow_op_fail_blocks(job->op, upload->tiles[i].first, upload->tiles[i].pairs, status);
    tow_s3_job_interrupt(job);
}

static struct sending sending_of(struct upload *upload, const char *method)
{
    return (struct sending){.call = {.method = method, .key = upload->key, .wanted = wanted},
                            .upload = upload};
}

/* Makes a call about the open upload, or one of its parts. */
static tow_status call_on(struct tow_s3_worker *worker, struct sending *sending, unsigned part)
{
    struct tow_writer query = {0};
    if (part)
        tow_put_format(&query, "partNumber=%u&", part);
    tow_put_format(&query, "uploadId=%s", sending->upload->id);
    sending->call.query = tow_s3_text(&query);
    tow_status status =
        query.failed ? tow_fail_memory() : tow_s3_call(&worker->connection, &sending->call);
    free(query.data);
    return status;
}

/* A cancelled write whose last byte has left may yet land, and must not do so on top of this. */
static void begin_commit(struct tow_s3_worker *worker, struct upload *upload)
{
    while (!is_lost(upload) && tow_s3_pool_unsettled(worker->pool, upload->key)) {
        tow_s3_step_unlock(worker);
        tow_s3_connection_nap(&worker->connection, tow_now() + UNSETTLED_NAP_NS);
        tow_s3_step_lock(worker);
    }
    worker->commits = upload->key;
    tow_s3_step_unlock(worker);
}

static void end_commit(struct tow_s3_worker *worker, struct sending *sending, tow_status status)
{
    if (status != TOW_OK && sending->call.unanswered)
        tow_log(
            TOW_LOG_WARN,
            "the server has all of a failed or cancelled write of \"%.200s\" and did not answer, "
            "so it may yet apply it",
            sending->upload->key);
    tow_s3_step_lock(worker);
    worker->commits = NULL;
    sending->upload->done = status == TOW_OK;
    if (status != TOW_OK)
        fail(sending->upload, status, sending->call.general);
}

static void put_whole(struct tow_s3_worker *worker, struct upload *upload)
{
    struct sending sending = sending_of(upload, "PUT");
    sending.call.size = upload->size;
    sending.call.gather = gather;
    sending.call.lingers = true;
    sending.call.offers_crc = tow_s3_service_offers_crc(&worker->pool->service);
    begin_commit(worker, upload);
    tow_status status = tow_s3_call(&worker->connection, &sending.call);
    tow_stage_give(&sending.stage);
    end_commit(worker, &sending, status);
}

/* The call lingers because only its reply names the upload that a cancel has to drop. */
static void open_upload(struct tow_s3_worker *worker, struct upload *upload)
{
    struct sending sending = sending_of(upload, "POST");
    sending.call.query = "uploads=";
    sending.call.root = "InitiateMultipartUpload";
    sending.call.mark = upload->mark;
    sending.call.offers_crc = tow_s3_service_offers_crc(&worker->pool->service);
    sending.call.lingers = true;
    tow_s3_step_unlock(worker);
    uint8_t mark[16] = {0};
    struct tow_writer id = {0};
    upload->receipts = calloc(upload->parts, sizeof(*upload->receipts));
    tow_status status = upload->receipts ? tow_random(mark, sizeof(mark)) : tow_fail_memory();
    tow_s3_hex(mark, sizeof(mark), upload->mark);
    if (status == TOW_OK)
        status = tow_s3_call(&worker->connection, &sending.call);
    if (status == TOW_OK)
        tow_s3_put_escaped(&id, sending.call.reply.document.upload_id, false);
    if (status == TOW_OK && (id.failed || !id.size))
        status = id.failed ? tow_fail_memory()
                           : tow_fail(TOW_ERR_IO, "object \"%.200s\": the server named no upload",
                                      upload->key);
    if (sending.call.unanswered)
        tow_log(TOW_LOG_WARN,
                "the server did not answer when an upload of \"%.200s\" was opened, so an empty "
                "one may stay open there",
                upload->key);
    tow_s3_step_lock(worker);
    if (status == TOW_OK) {
        upload->id = (char *)id.data;
        upload->offers_crc = sending.call.offers_crc;
    } else {
        free(id.data);
        fail(upload, status, sending.call.general);
    }
}

static void put_part(struct tow_s3_worker *worker, struct upload *upload)
{
    unsigned part = upload->next_part++;
    struct sending sending = sending_of(upload, "PUT");
    sending.start = part * upload->part_size;
    sending.call.size = tow_min(upload->part_size, upload->size - sending.start);
    sending.call.gather = gather;
    sending.call.offers_crc = upload->offers_crc;
    tow_s3_step_unlock(worker);
    tow_status status = call_on(worker, &sending, part + 1);
    tow_stage_give(&sending.stage);
    tow_s3_step_lock(worker);
    if (status != TOW_OK) {
        fail(upload, status, sending.call.general);
        return;
    }
    memcpy(upload->receipts[part].etag, sending.call.reply.etag, TOW_S3_TAG_SIZE);
    if (sending.call.offers_crc)
        memcpy(upload->receipts[part].crc, sending.call.reply.crc, TOW_S3_CRC_TEXT);
}

/* An upload is unknown once it is complete, and the reply that said so may have been lost. */
static tow_status confirm(struct tow_s3_worker *worker, struct upload *upload, tow_status status)
{
    struct tow_fault fault = {0};
    tow_fault_keep(&fault, status);
    struct sending head = sending_of(upload, "HEAD");
    if (tow_s3_call(&worker->connection, &head.call) == TOW_OK &&
        strcmp(head.call.reply.mark, upload->mark) == 0 && head.call.reply.length == upload->size)
        return TOW_OK;
    return tow_fault_raise(&fault);
}

/* Writes an XML element, unless `text` is empty. */
static void put_element(struct tow_writer *body, const char *name, const char *text)
{
    if (!*text)
        return;
    tow_put_format(body, "<%s>", name);
    for (; *text; text++)
        tow_put_format(body, strchr("<>&", *text) ? "&#%d;" : "%c", *text);
    tow_put_format(body, "</%s>", name);
}

static void complete(struct tow_s3_worker *worker, struct upload *upload)
{
    begin_commit(worker, upload);
    struct tow_writer body = {0};
    tow_put_format(&body, "<CompleteMultipartUpload>");
    for (unsigned part = 0; part < upload->parts; part++) {
        tow_put_format(&body, "<Part><PartNumber>%u</PartNumber>", part + 1);
        put_element(&body, "ETag", upload->receipts[part].etag);
        put_element(&body, "ChecksumCRC32C", upload->receipts[part].crc);
        tow_put_format(&body, "</Part>");
    }
    tow_put_format(&body, "</CompleteMultipartUpload>");
    struct sending sending = sending_of(upload, "POST");
    sending.call.text = tow_s3_text(&body);
    sending.call.size = body.size;
    sending.call.root = "CompleteMultipartUpload";
    sending.call.lingers = true;
    tow_status status = body.failed ? tow_fail_memory() : call_on(worker, &sending, 0);
    if (status != TOW_OK && sending.call.reply.status == 404)
        status = confirm(worker, upload, status);
    free(body.data);
    end_commit(worker, &sending, status);
}

static void drop(struct tow_s3_worker *worker, struct upload *upload)
{
    struct sending sending = {.call = {.method = "DELETE", .key = upload->key, .insists = true},
                              .upload = upload};
    if (!upload->drop_until)
        upload->drop_until = tow_now() + DROP_FOR_NS;
    tow_s3_step_unlock(worker);
    tow_status status = call_on(worker, &sending, 0);
    bool gone = status == TOW_OK || sending.call.reply.status == 404;
    bool again = !gone && sending.call.passing && tow_now() < upload->drop_until;
    if (!gone && !again)
        tow_log(TOW_LOG_WARN, "an unfinished upload of \"%.200s\" stays open on the server: %s",
                upload->key, tow_last_error());
    tow_s3_step_lock(worker);
    if (!again) {
        free(upload->id);
        upload->id = NULL;
    }
}

static void discard(struct upload *upload)
{
    tow_chain_remove(&upload->node);
    free(upload->receipts);
    free(upload->id);
    free(upload);
}

static bool take_step(struct tow_s3_worker *worker, struct upload *upload)
{
    void (*action)(struct tow_s3_worker *, struct upload *);
    if (!is_lost(upload) && upload->id && upload->next_part < upload->parts)
        action = put_part;
    else if (upload->workers)
        return false;
    else if (upload->id)
        action = is_lost(upload) ? drop : complete;
    else
        action = upload->parts > 1 ? open_upload : put_whole;
    upload->workers++;
    action(worker, upload);
    if (--upload->workers == 0 && (upload->done || (is_lost(upload) && !upload->id)))
        discard(upload);
    else if (action == drop) /* one that the server will not drop must not hold up the rest */
        tow_chain_move(&((struct writing *)upload->job)->uploads, &upload->node);
    return true;
}

static struct upload *next_upload(struct writing *writing)
{
    const struct tow_s3_tile *tiles = writing->layout.tiles + writing->next_tile;
    size_t count = 1, left = writing->layout.count - writing->next_tile;
    while (count < left &&
           (tiles[count].key == tiles->key || strcmp(tiles[count].key, tiles->key) == 0))
        count++;
    size_t key_size = strlen(tiles->key) + 1;
    struct upload *upload = calloc(1, sizeof(*upload) + key_size);
    if (!upload)
        return NULL;
    memcpy(upload->key, tiles->key, key_size);
    upload->job = &writing->job;
    upload->tiles = tiles;
    upload->tile_count = count;
    upload->size = tiles[count - 1].offset + tiles[count - 1].length;
    upload->part_size = tow_max(writing->job.pool->service.config.part_size,
                                (upload->size + PARTS_MAX - 1) / PARTS_MAX);
    upload->parts = (unsigned)((upload->size + upload->part_size - 1) / upload->part_size);
    writing->next_tile += count;
    tow_chain_append(&writing->uploads, &upload->node);
    return upload;
}

static void lay_out(struct writing *writing, struct tow_s3_worker *worker)
{
    struct tow_s3_job *job = &writing->job;
    struct tow_s3_layout layout = {0};
    tow_status status = TOW_OK;
    writing->begun = true;
    tow_s3_step_unlock(worker);
    if (tow_s3_job_enter(job)) {
        status = tow_s3_layout_make(job->op->plan, &layout);
        tow_s3_job_leave(job);
    }
    tow_s3_step_lock(worker);
    writing->layout = layout;
    writing->laid_out = true;
    tow_chain_init(&writing->uploads);
    if (status != TOW_OK)
        tow_s3_job_fail(job, status);
}

/* Open uploads come first, which keeps their number near that of the workers. */
static bool step(struct tow_s3_job *job, struct tow_s3_worker *worker)
{
    struct writing *writing = (struct writing *)job;
    if (!writing->begun) {
        lay_out(writing, worker);
        return true;
    }
    if (!writing->laid_out)
        return false;
    tow_chain_each (node, &writing->uploads) {
        if (take_step(worker, TOW_CONTAINER(node, struct upload, node)))
            return true;
    }
    if (job->halted || writing->next_tile == writing->layout.count)
        return false;
    struct upload *upload = next_upload(writing);
    if (!upload)
        tow_s3_job_fail(job, tow_fail_memory());
    return !upload || take_step(worker, upload);
}

static enum tow_s3_phase phase(struct tow_s3_job *job)
{
    struct writing *writing = (struct writing *)job;
    if (!job->halted && (!writing->laid_out || writing->next_tile < writing->layout.count))
        return TOW_S3_WORKING;
    if (!writing->laid_out || tow_chain_empty(&writing->uploads))
        return TOW_S3_FINISHED;
    tow_chain_each (node, &writing->uploads) {
        if (!is_lost(TOW_CONTAINER(node, struct upload, node)))
            return TOW_S3_WORKING;
    }
    return TOW_S3_TIDYING;
}

static void destroy(struct tow_s3_job *job)
{
    free(((struct writing *)job)->layout.tiles);
}

const struct tow_s3_kind tow_s3_writing = {sizeof(struct writing), step, phase, destroy};
