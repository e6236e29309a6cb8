/* A descriptor's number comes round again, and some callers never deregister the file that had it
 * before. So a registration by descriptor supersedes those of any other file under that number.
 * It also looks at a few other files in turn, and supersedes those that the caller has closed while
 * descriptors are held for them, since their numbers may never come round.
 *
 * Each of those leaves a stub in the table: a dead region with no keys, which only lets the caller
 * still deregister it. Stubs of one block are merged, so their number does not grow with the files.
 */
#pragma once

#include "memory/table.h"

/* Where in the table the search for closed files goes on. It starts zeroed. */
struct tow_round {
    uint64_t device, offset;
};

/* Under the table's write lock, before `region` enters it. Takes the regions that it supersedes out
 * of the table, and appends them to `superseded` with a reference each, even if it fails. */
tow_status tow_supersede(struct tow_table *table, struct tow_round *round,
                         const struct tow_region *region, struct tow_regions *superseded);
