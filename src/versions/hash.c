#include "versions/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

tow_status tow_hash_check(void)
{
    return TOW_OK;
}

uint64_t tow_hash(uint64_t before, const void *bytes, size_t size)
{
    const uint64_t both[] = {before, XXH3_64bits(bytes, size)};
    return XXH3_64bits(both, sizeof(both));
}
