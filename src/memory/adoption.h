/* When pages may be adopted and disowned. Either replaces them, so it happens only where no region
 * of any agent in the process lies. */
#pragma once

#include "memory/table.h"

/* An agent's regions, as the other agents of the process see them. */
struct tow_resident {
    struct tow_chain node;
    struct tow_table *table;
};

/* No function here may be called under a table's lock. */
void tow_resident_join(struct tow_resident *resident, struct tow_table *table);
void tow_resident_leave(struct tow_resident *resident);

/* Call before a registration examines its memory. It adopts `wanted`, which may be NULL, and keeps
 * other threads from adopting until tow_adoption_end(). */
void tow_adoption_begin(tow_memory type, const struct tow_runs *wanted);

/* Call once the regions are in their table. If that failed, pass `wanted` to disown it. */
void tow_adoption_end(tow_memory type, const struct tow_runs *unwanted);

/* Disowns the adopted pages of regions that have left their table. It may reorder the array. */
void tow_adoption_release(struct tow_region **regions, size_t count);
