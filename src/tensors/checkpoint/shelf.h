/* A shelf has the open files of one checkpoint, which are all on disk or all objects. Once it has
 * been filled, any thread may use it. */
#pragma once

#include "base/error.h"
#include "towline/scope.h"

#include <sys/stat.h>

struct tow_shelved {
    char *path; /* absolute; or an object's key */
    uint64_t size;
    uint64_t device;        /* under which it is registered; 0 if it is not */
    uint64_t direct_device; /* of the same file with O_DIRECT; 0 if there is none */
    struct stat seen;       /* of a file on disk, before it was opened */
};

/* Starts zeroed, but for its first three members. */
struct tow_shelf {
    tow_agent *agent;
    tow_memory type;  /* TOW_MEM_FILE or TOW_MEM_OBJECT */
    bool fills_cache; /* as in tow_checkpoint_options */
    char *bucket;     /* from malloc, for objects in S3 */
    struct tow_shelved *files;
    size_t count, capacity;
    atomic_bool is_closed;
};

/* Appends the file whose path is the first `length` bytes of `directory` and then `name`. */
tow_status tow_shelf_add(struct tow_shelf *shelf, const char *directory, size_t length,
                         const char *name);

/* Finds the sizes of the files from number `first` on, and registers them. */
tow_status tow_shelf_open(struct tow_shelf *shelf, size_t first);

/* Blocks until it has read the first `most` bytes of `count` files, or all of a shorter one. They
 * are `most` bytes apart in `*bytes`, which the caller frees even after a failure. */
tow_status tow_shelf_fetch(const struct tow_shelf *shelf, size_t first, size_t count, uint64_t most,
                           char **bytes);

/* Makes a request that reads rows of one file, in order of their offsets, into `into`. Their `area`
 * is not used. With `is_shared`, other processes are likely to read the same bytes. */
tow_status tow_shelf_request(const struct tow_shelf *shelf, size_t file, const tow_rows *rows,
                             size_t count, bool is_shared, tow_prepared *into,
                             tow_request **request);

/* Call after each read, with its outcome. Fails if the file is no longer the one that was opened,
 * and otherwise returns that outcome. */
tow_status tow_shelf_confirm(const struct tow_shelf *shelf, size_t file, tow_status outcome);

/* Puts a file's path or URL in front of the last error, if `status` is a failure. Returns it. */
tow_status tow_shelf_blame(const struct tow_shelf *shelf, const char *path, tow_status status);

/* Deregisters the files, unless that has been done. */
void tow_shelf_close(struct tow_shelf *shelf);

/* Closes the shelf, and frees it with all that it has. */
void tow_shelf_destroy(struct tow_shelf *shelf);

/* The status for the errno of a path that cannot be examined. */
static inline tow_status tow_status_of_lookup(int error)
{
    if (error == ENOENT || error == ENOTDIR)
        return TOW_ERR_NOT_FOUND;
    return error == EACCES ? TOW_ERR_DENIED : TOW_ERR_IO;
}
