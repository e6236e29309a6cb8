/* Which objects exist: a HEAD for each, in parallel. */
#ifndef TOW_BACKENDS_S3_QUERY_H
#define TOW_BACKENDS_S3_QUERY_H

#include "backends/s3/pool.h"

/* Blocks. The pool must have been started. */
tow_status tow_s3_query(struct tow_s3_pool *pool, const char *const *keys, size_t count,
                        tow_stat *stats);

#endif
