#include "memory/confirm.h"

#include "base/os.h"

/* If the memory cannot be examined, as when it has been freed, the region stays fragile. */
static void examine(struct tow_region *region)
{
    tow_block block = tow_region_block(region);
    struct tow_facts facts;
    if (tow_detect(region->type, &block, &facts) != TOW_OK)
        return;
    region->facts.fragile = facts.fragile;
    region->facts.pinned = facts.pinned;
}

void tow_region_confirm_slowly(struct tow_region *region)
{
    unsigned char doubt = TOW_UNCONFIRMED;
    if (atomic_compare_exchange_strong(&region->doubt, &doubt, TOW_BEING_CONFIRMED)) {
        examine(region);
        region->doubt = TOW_CONFIRMED;
    }
    for (unsigned rounds = 0; region->doubt != TOW_CONFIRMED;)
        tow_backoff(&rounds);
}
