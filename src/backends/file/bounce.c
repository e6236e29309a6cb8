#include "backends/file/bounce.h"

#include <pthread.h>
#include <sys/mman.h>

/* Sizes are rounded up to this, so that a buffer is seldom outgrown. */
#define STEP_BYTES (64 * TOW_KIB)
#define HUGE_BYTES (2 * TOW_MIB)

static pthread_key_t key;
static int key_error;
static _Thread_local size_t kept_size;

static void make_key(void)
{
    key_error = pthread_key_create(&key, free);
}

char *tow_bounce_buffer(size_t size, size_t unit)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    if ((errno = key_error))
        return NULL;
    void *kept = pthread_getspecific(key), *larger = NULL;
    if (kept && size <= kept_size && (uintptr_t)kept % unit == 0)
        return kept;
    bool is_huge = size > TOW_BOUNCE_LARGE;
    size += -size % (is_huge ? HUGE_BYTES : STEP_BYTES);
    int error = posix_memalign(&larger, tow_max(unit, is_huge ? HUGE_BYTES : 4096), size);
    if (!error && is_huge)
        madvise(larger, size, MADV_HUGEPAGE);
    if (!error)
        error = pthread_setspecific(key, larger);
    free(error ? larger : kept);
    if ((errno = error))
        return NULL;
    kept_size = size;
    return larger;
}
