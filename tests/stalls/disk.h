/* A filesystem on FUSE whose files stall on demand, so that the kernel itself holds the I/O. A
 * child process serves it. Its files are named by number. Each reads as its number plus one in
 * every byte, and only counts what is written to it. */
#pragma once

#include "support/check.h"

#include <stdatomic.h>
#include <sys/types.h>

enum {
    DISK_FILES = 512,
    DISK_LOG = 1024
};

/* What a file leaves unanswered. */
enum disk_stall {
    DISK_WORKS,
    DISK_STALLS_ALL, /* reads, writes, syncs and questions about its size */
    DISK_STALLS_SYNCS
};

/* It is shared with the child. */
struct disk {
    int root; /* a descriptor of its directory, which is mounted nowhere */
    pid_t server;
    _Atomic enum disk_stall stalls[DISK_FILES];
    atomic_size_t holding;                              /* requests that are unanswered */
    atomic_size_t bytes[DISK_FILES], syncs[DISK_FILES]; /* that have been answered */
    atomic_size_t logged;
    _Atomic uint64_t log[DISK_LOG]; /* the offsets of the reads and writes, as they were answered */
};

/* NULL if this process may not mount one. Call it before any thread starts. */
struct disk *disk_start(void);

/* No file may be open. */
void disk_stop(struct disk *disk);

/* Opens a file for reading and writing, with further `flags`. */
int disk_open(struct disk *disk, unsigned file, int flags);

/* Lets every file work again. */
void disk_release(struct disk *disk);

/* Zeroes the counts and the log. */
void disk_forget(struct disk *disk);
