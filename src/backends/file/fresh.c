#include "backends/file/fresh.h"

#include "base/linux.h"

#include <unistd.h>

/* For a shorter range, asking costs too much of the time that filling it takes. */
#define LONG_BYTES (256 * TOW_KIB)

/* It asks about the middle page, since the first and the last may be shared with a neighbour. A
 * failure, as before Linux 5.14, only leaves the faults to happen. */
void tow_fresh_populate(void *start, size_t size)
{
    if (size < LONG_BYTES)
        return;
    uint64_t page = (uint64_t)getpagesize(), address = (uintptr_t)start, lead = address % page;
    unsigned char state;
    if (mincore(tow_pointer((address + size / 2) / page * page), page, &state) == 0 && !(state & 1))
        madvise(tow_pointer(address - lead), lead + size, MADV_POPULATE_WRITE);
}
