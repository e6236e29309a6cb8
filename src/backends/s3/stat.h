/* Whether an object exists, which a HEAD alone does not always tell. */
#pragma once

#include "engines/objects/pool.h"

/* The store's stat(). */
tow_status tow_s3_stat(struct tow_object_thread *thread, const char *key, tow_stat *stat);
