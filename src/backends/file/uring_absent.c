/* Stands in for uring.c in a build without liburing. dependencies.cmake defines TOW_ABSENCE.
 * tow_uring_start() always fails, so nothing calls the other functions. */
#include "backends/file/uring.h"

tow_status tow_uring_start(struct tow_dispatcher *dispatcher, unsigned depth)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "%s", TOW_ABSENCE);
}

tow_status tow_uring_pin(struct tow_uring *uring, const struct tow_region *region, void **pin)
{
    return TOW_ERR_UNSUPPORTED;
}

void tow_uring_unpin(struct tow_uring *uring, void *pin)
{
}

void tow_uring_stop(struct tow_uring *uring)
{
}
