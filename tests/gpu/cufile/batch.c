/* Batches. One thread does their entries, late and out of order. */
#include "double.h"
#include "gpu/unwatched.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BATCH_MAX = 128,
    STALLS_MAX = 64
};

enum stage {
    FREE,
    HELD,
    QUEUED,
    RUNNING,
    ENDED
};

struct entry {
    enum stage stage;
    CUfileIOParams_t params;
    CUfileIOEvents_t event;
    struct file *file;
    struct buffer *buffer;
    char *shadow;
};

struct batch {
    struct batch *next;
    CUcontext context;
    unsigned capacity, used;
    struct entry entries[BATCH_MAX];
};

static struct batch *batches;
static ino_t stalls[STALLS_MAX];
static size_t stall_count;
static bool serving;
static pthread_cond_t called = PTHREAD_COND_INITIALIZER;

static const struct entry *end_of(const struct batch *batch)
{
    return batch->entries + batch->capacity;
}

static void finish(struct entry *entry, CUfileStatus_t status, ssize_t result)
{
    if (entry->file)
        entry->file->entries--;
    if (entry->buffer)
        entry->buffer->entries--;
    entry->event = (CUfileIOEvents_t){entry->params.cookie, status, result};
    entry->stage = ENDED;
    pthread_cond_broadcast(&changed);
}

static struct entry *pick(void)
{
    static unsigned long long dice;
    struct entry *picked = NULL;
    size_t seen = 0;
    for (struct batch *batch = batches; batch; batch = batch->next)
        for (struct entry *entry = batch->entries; entry < end_of(batch); entry++) {
            dice = dice * 6364136223846793005ULL + 1442695040888963407ULL;
            if (entry->stage == QUEUED && (dice >> 33) % ++seen == 0)
                picked = entry;
        }
    return picked;
}

static void run(struct entry *entry)
{
    size_t size = entry->params.u.batch.size;
    off_t offset = entry->params.u.batch.file_offset;
    entry->stage = RUNNING;
    pthread_mutex_unlock(&lock);
    unwatched_begin();
    ssize_t moved = entry->params.opcode == CUFILE_READ
                        ? pread(entry->file->own, entry->shadow, size, offset)
                        : pwrite(entry->file->own, entry->shadow, size, offset);
    moved = moved < 0 ? -errno : moved;
    unwatched_end();
    pthread_mutex_lock(&lock);
    finish(entry, moved < 0 ? CUFILE_FAILED : CUFILE_COMPLETE, moved);
}

static void *serve(void *unused)
{
    LOCKED;
    struct timespec deadline;
    do {
        for (struct entry *entry; (entry = pick());)
            run(entry);
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
    } while (pthread_cond_timedwait(&called, &lock, &deadline) == 0 || pick());
    serving = false;
    return NULL;
}

static void call_server(void)
{
    pthread_t thread;
    pthread_cond_signal(&called);
    if (serving)
        return;
    if (pthread_create(&thread, NULL, serve, NULL) != 0)
        abort();
    pthread_detach(thread);
    serving = true;
}

void cufile_double_stall(int fd)
{
    LOCKED;
    struct stat about;
    if (stall_count == STALLS_MAX || fstat(fd, &about) != 0)
        abort();
    stalls[stall_count++] = about.st_ino;
}

static bool has_stalled(const struct file *file)
{
    for (size_t i = 0; i < stall_count; i++) {
        if (stalls[i] == file->inode)
            return true;
    }
    return false;
}

void cufile_double_release(void)
{
    LOCKED;
    stall_count = 0;
    for (struct batch *batch = batches; batch; batch = batch->next)
        for (struct entry *entry = batch->entries; entry < end_of(batch); entry++)
            entry->stage = entry->stage == HELD ? QUEUED : entry->stage;
    call_server();
}

static struct batch **link_to(CUfileBatchHandle_t handle)
{
    struct batch **link = &batches;
    while (*link && *link != handle)
        link = &(*link)->next;
    return link;
}

static CUfileOpError check_batch(CUfileBatchHandle_t handle)
{
    const struct batch *batch = *link_to(handle);
    CUfileOpError error = check_ready();
    if (error || !batch)
        return error ?: misuse(CU_FILE_INVALID_VALUE, "that is no batch");
    return batch->context == current_context()
               ? CU_FILE_SUCCESS
               : misuse(CU_FILE_CUDA_CONTEXT_MISMATCH, "a batch is of another context");
}

CUfileError_t cuFileBatchIOSetUp(CUfileBatchHandle_t *handle, unsigned capacity)
{
    LOCKED;
    CUfileOpError error = check_ready();
    if (error || !capacity || capacity > BATCH_MAX)
        return RESULT(error ?: misuse(CU_FILE_INTERNAL_ERROR, "a batch holds 1 to 128 entries"));
    struct batch *batch = calloc(1, sizeof *batch);
    if (!batch)
        return RESULT(CU_FILE_INTERNAL_ERROR);
    batch->next = batches;
    batch->context = current_context();
    batch->capacity = capacity;
    *handle = batches = batch;
    counts.batches++;
    return RESULT(CU_FILE_SUCCESS);
}

static bool admit(struct entry *entry)
{
    const CUfileIOParams_t *params = &entry->params;
    struct buffer *buffer;
    if (params->mode != CUFILE_BATCH || params->opcode > CUFILE_WRITE || !params->u.batch.size ||
        params->u.batch.file_offset < 0) {
        misuse(0, "an entry is malformed");
        return false;
    }
    entry->shadow = memory_use((CUdeviceptr)params->u.batch.devPtr_base,
                               params->u.batch.devPtr_offset, params->u.batch.size, &buffer);
    if (!entry->shadow || !(entry->file = file_use(params->fh)))
        return false;
    entry->file->entries++;
    if ((entry->buffer = buffer))
        buffer->entries++;
    counts.unregistered_entries += !buffer;
    return true;
}

static void take(struct entry *entry, const CUfileIOParams_t *params)
{
    *entry = (struct entry){QUEUED, *params};
    size_t size = params->u.batch.size;
    counts.entries++;
    if (++counts.in_flight > window)
        misuse(0, "so many entries in flight can hang");
    if (counts.most_in_flight < counts.in_flight)
        counts.most_in_flight = counts.in_flight;
    if (counts.longest_entry < size)
        counts.longest_entry = size;
    bool has[CUFILE_FAULT_HOLD + 1];
    for (enum cufile_fault fault = 0; fault <= CUFILE_FAULT_HOLD; fault++)
        has[fault] = spoilt(fault);
    if (!admit(entry) || has[CUFILE_FAULT_INVALID])
        finish(entry, CUFILE_INVALID, 0);
    else if (has[CUFILE_FAULT_FAIL])
        finish(entry, CUFILE_FAILED, -EIO);
    else if (has[CUFILE_FAULT_EXCESS])
        finish(entry, CUFILE_COMPLETE, (ssize_t)size + 1);
    else if (has[CUFILE_FAULT_SHORT])
        entry->params.u.batch.size = size / 2;
    else if (has[CUFILE_FAULT_HOLD] || has_stalled(entry->file))
        entry->stage = HELD;
    counts.held += entry->stage == HELD;
}

CUfileError_t cuFileBatchIOSubmit(CUfileBatchHandle_t handle, unsigned count,
                                  CUfileIOParams_t *params, unsigned flags)
{
    LOCKED;
    struct batch *batch = handle;
    CUfileOpError error = check_batch(handle);
    if (error || !count || flags)
        return RESULT(error ?: misuse(CU_FILE_INVALID_VALUE, "a submit is empty, or has flags"));
    if (count > batch->capacity - batch->used)
        return RESULT(misuse(CU_FILE_BATCH_FULL, "a batch has no room"));
    bool fails = spoilt(CUFILE_FAULT_SUBMIT);
    count = fails ? 1 : count;
    counts.submits++;
    batch->used += count;
    for (struct entry *entry = batch->entries; entry < end_of(batch); entry++)
        if (entry->stage == FREE && count) {
            take(entry, params++);
            count--;
        }
    call_server();
    return RESULT(fails ? CU_FILE_BATCH_SUBMIT_FAILED : CU_FILE_SUCCESS);
}

static void vacate(struct batch *batch, struct entry *entry)
{
    entry->stage = FREE;
    batch->used--;
    counts.in_flight--;
}

CUfileError_t cuFileBatchIOGetStatus(CUfileBatchHandle_t handle, unsigned least, unsigned *count,
                                     CUfileIOEvents_t *events, struct timespec *timeout)
{
    LOCKED;
    struct batch *batch = handle;
    CUfileOpError error = check_batch(handle);
    if (error || !*count || *count > batch->capacity)
        return RESULT(error ?: misuse(CU_FILE_INVALID_VALUE, "a poll's room is out of range"));
    if (least)
        return RESULT(misuse(CU_FILE_INVALID_VALUE, "a poll with a minimum can block"));
    if (spoilt(CUFILE_FAULT_POLL))
        return RESULT(CU_FILE_INTERNAL_ERROR);
    unsigned room = *count;
    *count = 0;
    for (unsigned i = batch->capacity; i-- && *count < room;)
        if (batch->entries[i].stage == ENDED) {
            events[(*count)++] = batch->entries[i].event;
            vacate(batch, &batch->entries[i]);
        }
    return RESULT(CU_FILE_SUCCESS);
}

/* What has begun goes on. */
CUfileError_t cuFileBatchIOCancel(CUfileBatchHandle_t handle)
{
    LOCKED;
    struct batch *batch = handle;
    CUfileOpError error = check_batch(handle);
    if (error)
        return RESULT(error);
    for (struct entry *entry = batch->entries; entry < end_of(batch); entry++)
        if (entry->stage == HELD || entry->stage == QUEUED)
            finish(entry, CUFILE_CANCELED, 0);
    return RESULT(CU_FILE_SUCCESS);
}

void cuFileBatchIODestroy(CUfileBatchHandle_t handle)
{
    LOCKED;
    struct batch *batch = handle;
    if (check_batch(handle))
        return;
    for (struct entry *entry = batch->entries; entry < end_of(batch); entry++)
        if (entry->stage == HELD || entry->stage == QUEUED) {
            misuse(0, "a batch is destroyed with entries that were not cancelled");
            finish(entry, CUFILE_CANCELED, 0);
        }
    for (struct entry *entry = batch->entries; entry < end_of(batch); entry++) {
        while (entry->stage == RUNNING)
            pthread_cond_wait(&changed, &lock);
        if (entry->stage == ENDED)
            vacate(batch, entry);
    }
    *link_to(batch) = batch->next;
    free(batch);
    counts.batches--;
}
