/* A target's pool that lives in a file. */
#pragma once

#include "cli/pool.h"

struct pool_file {
    int fd;
    struct pool image; /* where its blocks are checked */
};

/* The file has no name. It must be destroyed even if this fails. */
tow_status pool_file_create(struct pool_file *file, const char *directory, uint64_t size,
                            bool direct);
/* The same in a file that exists, whose descriptor it takes. */
tow_status pool_file_adopt(struct pool_file *file, int fd, uint64_t size, bool direct);
void pool_file_destroy(struct pool_file *file);

/* A plain loop of pread or pwrite, between the file's picked blocks and those of `pool`. */
tow_status pool_file_move(const struct pool_file *file, tow_direction direction,
                          const struct pool *pool, const struct picks *picks);

/* As pool_check_and_restore(). */
bool pool_file_check_and_restore(const struct pool_file *file, const struct picks *picks);
