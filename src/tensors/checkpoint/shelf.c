#include "tensors/checkpoint/shelf.h"

#include "base/codec.h"
#include "tensors/checkpoint/probe.h"
#include "towline/memory.h"
#include "towline/storage.h"

enum {
    PATH_SHOWN = 200 /* bytes, so that an error has room for its cause */
};

tow_status tow_shelf_blame(const struct tow_shelf *shelf, const char *path, tow_status status)
{
    size_t length = strlen(path), cut = length - tow_min(length, PATH_SHOWN);
    if (status != TOW_OK && shelf->bucket)
        tow_set_error("s3://%.63s/%s%s: %s", shelf->bucket, cut ? "..." : "", path + cut,
                      tow_last_error());
    else if (status != TOW_OK)
        tow_set_error("%s%s: %s", cut ? "..." : "", path + cut, tow_last_error());
    return status;
}

tow_status tow_shelf_add(struct tow_shelf *shelf, const char *directory, size_t length,
                         const char *name)
{
    char *path;
    if (!tow_grow(&shelf->files, &shelf->capacity, shelf->count + 1, sizeof(*shelf->files)) ||
        asprintf(&path, "%.*s%s", (int)length, directory, name) < 0)
        return tow_fail_memory();
    shelf->files[shelf->count++] = (struct tow_shelved){path};
    return TOW_OK;
}

/* `mode` comes before the path in its description. */
static tow_status enrol(const struct tow_shelf *shelf, const char *mode, const char *path,
                        uint64_t *device)
{
    unsigned flags =
        TOW_REGISTER_READ_ONLY | (shelf->type == TOW_MEM_OBJECT ? TOW_STORAGE_ONE_VERSION : 0);
    char *description;
    if (asprintf(&description, "%s%s", mode, path) < 0)
        return tow_fail_memory();
    tow_status status = tow_storage_open(shelf->agent, shelf->type, description, flags, device);
    free(description);
    if (status != TOW_OK)
        *device = 0;
    return status;
}

static tow_status open_file(const struct tow_shelf *shelf, struct tow_shelved *file)
{
    if (stat(file->path, &file->seen) != 0) {
        int error = errno;
        bool dangles = error == ENOENT && lstat(file->path, &file->seen) == 0;
        return tow_fail_errno(tow_status_of_lookup(error), error, "%s",
                              dangles ? "it is a link that leads nowhere" : "it cannot be opened");
    }
    if (!S_ISREG(file->seen.st_mode))
        return tow_fail(TOW_ERR_INVALID, "it is not a regular file");
    file->size = (uint64_t)file->seen.st_size;
    return enrol(shelf, "ro:", file->path, &file->device);
}

/* O_DIRECT only adds speed. So it comes once every file has one descriptor, and may fail. */
static tow_status open_files(struct tow_shelf *shelf, size_t first)
{
    struct tow_shelved *end = shelf->files + shelf->count;
    tow_status status = TOW_OK;
    for (struct tow_shelved *file = shelf->files + first; status == TOW_OK && file < end; file++)
        status = tow_shelf_blame(shelf, file->path, open_file(shelf, file));
    bool tries = status == TOW_OK && !shelf->fills_cache;
    for (struct tow_shelved *file = shelf->files + first; tries && file < end; file++) {
        if (file->size >= TOW_PROBE_BYTES && (tries = tow_probe_has_descriptors()))
            enrol(shelf, "ro,direct:", file->path, &file->direct_device);
    }
    return status;
}

static tow_status open_objects(struct tow_shelf *shelf, size_t first)
{
    struct tow_shelved *files = shelf->files + first;
    size_t count = shelf->count - first;
    tow_list *keys = NULL;
    tow_stat *stats = calloc(count + 1, sizeof(*stats));
    tow_status status = stats ? tow_list_create(TOW_MEM_OBJECT, &keys) : tow_fail_memory();
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = tow_list_add_described(keys, &(tow_block){.device = i}, files[i].path,
                                        strlen(files[i].path));
    if (status == TOW_OK)
        status = tow_storage_query(shelf->agent, keys, stats);
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        files[i].size = stats[i].size;
        status = stats[i].exists ? enrol(shelf, "", files[i].path, &files[i].device)
                                 : tow_fail(TOW_ERR_NOT_FOUND, "there is no such object");
        tow_shelf_blame(shelf, files[i].path, status);
    }
    tow_list_destroy(keys);
    free(stats);
    return status;
}

tow_status tow_shelf_open(struct tow_shelf *shelf, size_t first)
{
    return (shelf->type == TOW_MEM_OBJECT ? open_objects : open_files)(shelf, first);
}

static tow_status request_list(const struct tow_shelf *shelf, const tow_list *blocks,
                               tow_prepared *into, tow_request **request)
{
    tow_prepared *from = NULL;
    tow_status status = tow_prepare(shelf->agent, NULL, blocks, &from);
    if (status == TOW_OK)
        status = tow_request_select(TOW_READ, into, NULL, from, NULL, tow_list_count(blocks),
                                    TOW_REQUEST_DEFER_FAILURE, request);
    tow_prepared_release(from);
    return status;
}

/* Reads each block into its row of an area. */
static tow_status read_now(const struct tow_shelf *shelf, const tow_list *blocks,
                           const tow_area *area, const tow_rows *rows)
{
    tow_scope *scope = NULL;
    tow_prepared *into = NULL;
    tow_request *request = NULL;
    tow_status status = tow_scope_create(shelf->agent, area, 1, NULL, NULL, &scope);
    if (status == TOW_OK)
        status = tow_scope_prepare(scope, TOW_MEM_HOST, rows, tow_list_count(blocks), &into);
    if (status == TOW_OK)
        status = request_list(shelf, blocks, into, &request);
    if (status == TOW_OK && (status = tow_request_post(request)) == TOW_PENDING)
        status = tow_request_wait(request, TOW_FOREVER);
    struct tow_fault fault = tow_fault_of(status);
    tow_request_release(request);
    tow_prepared_release(into);
    tow_scope_destroy(scope);
    return tow_fault_raise(&fault);
}

tow_status tow_shelf_fetch(const struct tow_shelf *shelf, size_t first, size_t count, uint64_t most,
                           char **bytes)
{
    tow_list *blocks = NULL;
    tow_rows *rows = calloc(count, sizeof(*rows));
    *bytes = malloc(count * most + 1);
    tow_status status = rows && *bytes ? tow_list_create(shelf->type, &blocks) : tow_fail_memory();
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        const struct tow_shelved *file = &shelf->files[first + i];
        uint64_t length = tow_min(file->size, most);
        rows[tow_list_count(blocks)] = (tow_rows){0, 1, i * most, length};
        status = length ? tow_list_add(blocks, 0, length, file->device) : TOW_OK;
    }
    /* As an area with a repeat, it is never adopted. */
    tow_area area = {TOW_MEM_HOST, {(uintptr_t)*bytes, most}, &(tow_repeat){most, count}, 1};
    if (status == TOW_OK && tow_list_count(blocks))
        status = read_now(shelf, blocks, &area, rows);
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = tow_shelf_confirm(shelf, first + i, TOW_OK);
    tow_list_destroy(blocks);
    free(rows);
    return status;
}

/* What the page cache lacks is read past it, which saves the kernel allocating pages and is about
 * twice as fast. Bytes that others want too go through it, so that the disk gives them once. */
static uint64_t device_for(const struct tow_shelved *file, const tow_rows *rows, size_t count,
                           bool is_shared)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += rows[i].count * rows[i].length;
    bool bypasses = file->direct_device && !is_shared && bytes >= TOW_PROBE_BYTES &&
                    tow_probe_is_cold(file->path, rows, count);
    return bypasses ? file->direct_device : file->device;
}

tow_status tow_shelf_request(const struct tow_shelf *shelf, size_t file, const tow_rows *rows,
                             size_t count, bool is_shared, tow_prepared *into,
                             tow_request **request)
{
    uint64_t device = device_for(&shelf->files[file], rows, count, is_shared);
    tow_list *blocks = NULL;
    tow_status status = tow_list_create(shelf->type, &blocks);
    for (const tow_rows *at = rows; status == TOW_OK && at < rows + count; at++)
        status = tow_list_add_stride(blocks, at->offset, at->length, device, at->stride, at->count);
    if (status == TOW_OK)
        status = request_list(shelf, blocks, into, request);
    tow_list_destroy(blocks);
    return status == TOW_OK ? TOW_OK : tow_shelf_confirm(shelf, file, status);
}

static bool are_equal(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A writer can set the time of modification back, but not the time of change. */
static const char *change_in(const struct tow_shelved *file)
{
    const struct stat *seen = &file->seen;
    struct stat now;
    if (stat(file->path, &now) != 0)
        return "removed, or put out of reach,";
    if (now.st_dev != seen->st_dev || now.st_ino != seen->st_ino)
        return "replaced";
    if (now.st_size < seen->st_size)
        return "truncated";
    bool is_same = now.st_size == seen->st_size && are_equal(now.st_mtim, seen->st_mtim) &&
                   are_equal(now.st_ctim, seen->st_ctim);
    return is_same ? NULL : "changed";
}

/* The route of an object store compares an object's version itself. */
tow_status tow_shelf_confirm(const struct tow_shelf *shelf, size_t file, tow_status outcome)
{
    if (outcome == TOW_ERR_NOT_REGISTERED && shelf->is_closed)
        return tow_fail(outcome, "the checkpoint has been closed");
    const char *change = shelf->type == TOW_MEM_OBJECT ? NULL : change_in(&shelf->files[file]);
    if (!change)
        return outcome;
    return tow_shelf_blame(
        shelf, shelf->files[file].path,
        tow_fail(TOW_ERR_IO, "it has been %s since the checkpoint was opened", change));
}

/* This can fail only if the agent is closed, and that has closed the files. */
void tow_shelf_close(struct tow_shelf *shelf)
{
    if (atomic_exchange(&shelf->is_closed, true))
        return;
    for (size_t i = 0; i < shelf->count; i++) {
        if (shelf->files[i].device)
            tow_storage_close(shelf->agent, shelf->type, shelf->files[i].device);
        if (shelf->files[i].direct_device)
            tow_storage_close(shelf->agent, shelf->type, shelf->files[i].direct_device);
    }
}

void tow_shelf_destroy(struct tow_shelf *shelf)
{
    tow_shelf_close(shelf);
    for (size_t i = 0; i < shelf->count; i++)
        free(shelf->files[i].path);
    free(shelf->files);
    free(shelf->bucket);
    free(shelf);
}
