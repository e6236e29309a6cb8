/* A CRC32C that is computed during a copy. The plain one is tow_crc32c() in base/codec.h. */
#pragma once

#include "base/copy.h"

/* A copy to or from cold memory mostly waits, and a sum of bytes that are in the cache mostly
 * computes. Done together they take little longer than the copy alone. */
struct tow_summed_move {
    struct tow_move move;
    const char *summed; /* as many bytes as move; `move.to` sums them as they were stored */
    const char *ahead;  /* optional: memory that is read next, and is worth fetching now */
    bool streaming;     /* as for tow_copy(), but only tow_copy_fence() orders the stores */
};

/* Makes the move, and returns `crc` extended by the summed bytes. */
uint32_t tow_crc32c_moving(uint32_t crc, const struct tow_summed_move *job);

/* The same as on a CPU that cannot multiply wide vectors without carries. */
uint32_t tow_crc32c_moving_narrow(uint32_t crc, const struct tow_summed_move *job);

/* Orders the streaming stores of earlier moves before the caller's later stores. */
static inline void tow_copy_fence(void)
{
    tow_copy(NULL, 0, true);
}
