#include "schedule/nearness.h"

#include "spi/domain.h"

enum {
    EMPTY_BLOCKS_MAX = 64 /* that are passed over, since a post takes the same time for any plan */
};

const struct tow_spot *tow_spot_of_plan(const struct tow_plan *plan)
{
    if (!tow_topology_is_loaded() || !plan->bytes)
        return NULL;
    const struct tow_side *side = &plan->local;
    size_t run = 0;
    for (uint32_t pair = 0; pair < tow_min(plan->blocks, EMPTY_BLOCKS_MAX + 1); pair++) {
        tow_block block = tow_runs_block(side->runs, tow_side_index(side, pair), &run);
        if (!block.length)
            continue;
        if (side->type != TOW_MEM_CUDA)
            return tow_spot_of_page(tow_pointer(block.address));
        const char *bus_id = tow_gpu()->bus_id(tow_side_region(side, run)->facts.device);
        return bus_id ? tow_spot_of_pci(bus_id) : NULL;
    }
    return NULL;
}
