/* Checkpoints in the safetensors format, on disk or in an object store, as sources of a pull. Every
 * call is thread-safe. docs/checkpoints.md is the guide. */
#ifndef TOWLINE_CHECKPOINT_H
#define TOWLINE_CHECKPOINT_H

#include "towline/tensors.h"

#define TOW_CHECKPOINT_JSON_MAX 100000000 /* bytes in a header, and in an index */
#define TOW_CHECKPOINT_FILES_MAX 65536    /* that an index names */

typedef struct tow_checkpoint_options {
    size_t size; /* set to sizeof(tow_checkpoint_options) */

    /* Reads through the page cache even what is not in it. That load is slower, and leaves the
     * files cached for later ones. */
    bool fill_cache;
} tow_checkpoint_options;

/* Opens a checkpoint, and blocks until it has read and checked its headers. `location` is a path,
 * "s3://bucket/key" or "az://container/name", and names a safetensors file, an index that ends in
 * ".json", or a directory or prefix that holds either. A URL's bucket is as in
 * tow_storage_use_bucket(). `options` may be NULL.
 *
 * The set is a source for tow_transfer_create(), as an attached one is, and goes back with
 * tow_tensors_destroy(). Its owner is `location`, and gets no notifications. Its tensors are whole,
 * have torch's names for their dtypes, and have the type TOW_MEM_FILE or TOW_MEM_OBJECT and no
 * `data`. A pull fails with TOW_ERR_IO if a file that it reads has changed since this call.
 *
 * A failure names the file: TOW_ERR_NOT_FOUND if it is missing, TOW_ERR_BAD_DATA if it is damaged,
 * and TOW_ERR_LIMIT if it is past a limit. */
TOW_API tow_status tow_checkpoint_open(tow_agent *agent, const char *location,
                                       const tow_checkpoint_options *options, tow_tensors **set);

/* Closes the files now, rather than when the handle and its transfers have all been given up. Pulls
 * that still need them fail with TOW_ERR_NOT_REGISTERED. It may be repeated. */
TOW_API tow_status tow_checkpoint_close(tow_tensors *set);

#endif
