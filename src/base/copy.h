/* Copy kernels. */
#ifndef TOW_BASE_COPY_H
#define TOW_BASE_COPY_H

#include <stdbool.h>
#include <stddef.h>

struct tow_move {
    char *to;
    const char *from;
    size_t size;
};

/* Copies a batch, fetching each block's start while the one before it moves. With `streaming` the
 * stores bypass the cache, which pays when the destination would not fit there anyway. Either way
 * they are ordered before the caller's later stores. */
void tow_copy(const struct tow_move *moves, size_t count, bool streaming);

/* Moves whole 64-byte lines to an aligned destination, past the cache. */
struct tow_copy_kernel {
    const char *name;
    void (*stream)(char *to, const char *from, size_t lines);
};

/* The kernels that this CPU can run, best first, ending with a NULL name. */
const struct tow_copy_kernel *tow_copy_kernels(void);

void tow_copy_with(const struct tow_copy_kernel *kernel, const struct tow_move *moves, size_t count,
                   bool streaming);

#endif
