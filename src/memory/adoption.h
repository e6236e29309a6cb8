/* When pages may be adopted and disowned. Either replaces them, so it happens only where no region
 * of any agent in the process lies. */
#ifndef TOW_MEMORY_ADOPTION_H
#define TOW_MEMORY_ADOPTION_H

#include "memory/table.h"

/* An agent's regions, as the other agents of the process see them. */
struct tow_tenant {
    struct tow_chain node;
    struct tow_table *table;
};

/* None of these may be called under a table's lock. */
void tow_tenant_join(struct tow_tenant *tenant, struct tow_table *table);
void tow_tenant_leave(struct tow_tenant *tenant);

/* A registration looks at its memory and admits its regions between these two. The first adopts
 * `wanted`, and the second disowns `unwanted`, which is the same list. Both may be NULL. */
void tow_adoption_begin(tow_memory type, const struct tow_runs *wanted);
void tow_adoption_end(tow_memory type, const struct tow_runs *unwanted);

/* For regions that have left their table. It may reorder them. */
void tow_adoption_release(struct tow_region **regions, size_t count);

#endif
