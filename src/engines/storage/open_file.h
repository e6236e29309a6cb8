/* A registered file or block device. */
#ifndef TOW_ENGINES_STORAGE_OPEN_FILE_H
#define TOW_ENGINES_STORAGE_OPEN_FILE_H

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
    bool owned; /* opened from a path */
    uint64_t device, inode;
    uint32_t generation; /* tells apart files that had one inode number; 0 if unknown */

    /* What O_DIRECT needs: addresses, reads and writes on these boundaries. Otherwise all 1. */
    uint32_t memory_unit, read_unit, write_unit;

    atomic_int cached_fd;        /* the same file without O_DIRECT, or -1 */
    pthread_mutex_t reopening;   /* held to set that */
    atomic_bool reads_block;     /* its filesystem lacks RWF_NOWAIT */
    atomic_bool entry_unsynced;  /* it may be new to its directory */
    _Atomic uint64_t checked_at; /* see tow_file_check() */
    pthread_rwlock_t flushes;
    _Atomic uint64_t lost_at; /* when a flush last failed */
    bool being_dirtied;       /* the file route's own */
    _Atomic(struct tow_file_guest *) guest;
    struct tow_chain parked; /* see parking.h */

    char path[];
};

static inline struct tow_file *tow_file_of(const struct tow_region *region)
{
    return region->keys[TOW_FILE_ID];
}

/* `*flags` are for open(2). Returns the path within `text`, or NULL if that is no path mode. */
const char *tow_path_mode_parse(const char *text, int *flags);

/* As claim() in struct tow_domain_ops. */
tow_status tow_file_open(struct tow_region *region, const char *description,
                         struct tow_file **file);

/* Keeps the process's fcntl() locks on the file. */
void tow_file_close(struct tow_file *file);

/* Fails unless the caller's next descriptor would be none of those left to the application. It must
 * ask first, since a descriptor of a locked file cannot be closed again. */
tow_status tow_file_check_room(const struct tow_file *file);

/* Whether descriptors are held for a file that was given by one, which has since been closed. It
 * does not wait for a file server. */
bool tow_file_is_abandoned(const struct tow_file *file);

/* Below, `began` is when the caller's request did. */

/* Fails if the caller has closed the descriptor, or it is another file by now. It looks once for
 * all the requests so far. */
tow_status tow_file_check(struct tow_file *file, uint64_t began);

tow_status tow_file_cached_fd(struct tow_file *file, int *fd);

/* Blocks until the file's bytes, and its name if that is new, would survive a crash. */
tow_status tow_file_sync(struct tow_file *file, uint64_t began);

/* Writes out what went through the cached descriptor. Returns an errno, or 0. */
int tow_file_flush(struct tow_file *file, uint64_t start, uint64_t size, uint64_t began);

#endif
