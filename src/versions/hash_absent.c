/* Stands in for hash.c in a build without xxHash. dependencies.cmake defines TOW_ABSENCE. */
#include "versions/hash.h"

tow_status tow_hash_check(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "%s", TOW_ABSENCE);
}

/* Nothing is published or cut into batches in such a build, so no result is relied on. */
uint64_t tow_hash(uint64_t before, const void *bytes, size_t size)
{
    return 0;
}
