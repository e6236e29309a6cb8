#include "tensors/huge.h"

#include "base/linux.h"
#include "base/os.h"

#include <unistd.h>

/* A failure may mean that the kernel has searched long for a free huge page. */
#define REST_NS (1000 * TOW_MS)

static bool is_allowed;
static _Atomic uint64_t resting_until;

/* MADV_COLLAPSE takes no notice of this setting, but whoever has turned huge pages off means it. */
static void read_setting(void)
{
    char line[128] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re");
    is_allowed = file && fgets(line, sizeof(line), file) && !strstr(line, "[never]") &&
                 getpagesize() == 4096;
    if (file)
        fclose(file);
}

/* The kernel collapses only a range that has at least one page. */
static bool supply(char *start)
{
    unsigned char state;
    if (mincore(start + TOW_HUGE_PAGE / 2, 1, &state) != 0 || (state & 1))
        return true;
    return madvise(start, 1, MADV_POPULATE_WRITE) == 0 &&
           (madvise(start, TOW_HUGE_PAGE, MADV_COLLAPSE) == 0 || errno == EAGAIN);
}

void tow_huge_supply(const struct tow_tile *tile, tow_block area)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct tow_entry *entry = tile->entry[TOW_NEAR];
    uint64_t bytes = entry->item_size;
    for (size_t i = 0; i < entry->rank; i++)
        bytes *= tow_entry_shape(entry)[i];
    if (!entry->touchable || bytes != area.length || bytes < TOW_HUGE_PAGE)
        return;
    pthread_once(&once, read_setting);
    uint64_t first = area.address + (uint64_t)tile->start[TOW_NEAR], last = first;
    for (size_t i = 0; i < tile->rank; i++) {
        int64_t reach = tile->axes[i].stride[TOW_NEAR] * (int64_t)(tile->axes[i].count - 1);
        *(reach < 0 ? &first : &last) += (uint64_t)reach;
    }
    for (uint64_t at = first + -first % TOW_HUGE_PAGE;
         is_allowed && at <= last && at + TOW_HUGE_PAGE <= area.address + area.length &&
         tow_now() > tow_peek(&resting_until);
         at += TOW_HUGE_PAGE) {
        if (!supply(tow_pointer(at)))
            tow_poke(&resting_until, tow_now() + REST_NS);
    }
}
