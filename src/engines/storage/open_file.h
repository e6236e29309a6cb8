/* A registered file or block device. Where a function takes `began`, that is the stamp of the op
 * that it serves: the time at which the op began. */
#pragma once

#include "spi/transport.h"

#include <pthread.h>

enum {
    TOW_FILE_ID = 3 /* the backend whose key in a region is a tow_file */
};

/* What another backend keeps for a file. It is dropped before the descriptor is closed. */
struct tow_file_guest {
    void (*drop)(struct tow_file_guest *guest);
    int fd; /* a descriptor of the file that drop() closes, or -1 */
};

struct tow_file {
    int fd, flags;
    bool owned; /* Towline opened `fd` from a path; otherwise `fd` is the caller's */
    uint64_t device, inode;
    uint64_t volume;     /* its filesystem's device number or, for a block device, its own */
    uint32_t generation; /* tells apart files that had the same inode number; 0 if unknown */

    /* The alignment that O_DIRECT needs of addresses, reads and writes. All 1 without O_DIRECT. */
    uint32_t memory_unit, read_unit, write_unit;

    /* Its filesystem may block io_uring's submitter on an O_DIRECT I/O, as FUSE does. */
    bool blocks_submitter;

    atomic_int cached_fd;        /* the same file without O_DIRECT, or -1 */
    pthread_mutex_t reopening;   /* held while `cached_fd` is opened */
    atomic_bool reads_block;     /* its filesystem lacks RWF_NOWAIT */
    atomic_bool entry_unsynced;  /* its name may be new to its directory */
    _Atomic uint64_t checked_at; /* the `began` of the last tow_file_check() that passed */
    pthread_rwlock_t flushes;    /* held for reading during each sync and flush */
    _Atomic uint64_t lost_at;    /* when a sync or flush last failed */
    _Atomic(struct tow_file_guest *) guest;
    struct tow_chain node; /* among the retained files (retained.h) */

    char path[];
};

static inline struct tow_file *tow_file_of(const struct tow_region *region)
{
    return region->keys[TOW_FILE_ID];
}

/* Reads a path mode such as "rw,create:/data/cache" into flags for open(2). Returns the path within
 * `text`, or NULL if `text` is no path mode. */
const char *tow_path_mode_parse(const char *text, int *flags);

/* Serves claim() in struct tow_storage_ops. It may set `*file` and still fail; the file then needs
 * tow_file_close() all the same. */
tow_status tow_file_open(struct tow_region *region, const char *description,
                         struct tow_file **file);

/* Fails if the process's next descriptor would be among those reserved for the application. Call it
 * before opening the file again, since a descriptor of a locked file cannot be closed. */
tow_status tow_file_check_room(const struct tow_file *file);

/* Whether the caller has closed the descriptor that it registered, while Towline still holds
 * further descriptors of that file. It does not wait for a file server. */
bool tow_file_is_abandoned(const struct tow_file *file);

/* Fails if the caller has closed the descriptor, or if it has another file or other flags by now.
 * One check that passes also serves every op that began earlier. It does not wait for a file
 * server. */
tow_status tow_file_check(struct tow_file *file, uint64_t began);

/* Gives the file's `cached_fd`, which the first call opens. */
tow_status tow_file_cached_fd(struct tow_file *file, int *fd);

/* Blocks until the file's bytes, and its name if that is new, would survive a crash. */
tow_status tow_file_sync(struct tow_file *file, uint64_t began);

/* Blocks until a range that was written through `cached_fd` has gone to the device. Returns an
 * errno, or 0. */
int tow_file_flush(struct tow_file *file, uint64_t start, uint64_t size, uint64_t began);
