#include "tensors/huge.h"

#include "base/linux.h"
#include "base/os.h"

#include <unistd.h>

/* A huge page that takes longer than this costs more than its faults would. That happens if the
 * kernel has to compact memory for it, or if a virtual machine has given its free huge pages back
 * to its host. Small pages then do for REST_TIMES as long. */
#define SLOW_NS (2 * TOW_MS)
#define REST_TIMES 20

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

static uint64_t thread_time(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000 * TOW_MS + (uint64_t)time.tv_nsec;
}

/* The kernel collapses only a range that has at least one page. A failure, as before Linux 6.1,
 * leaves the faults to happen. */
static void supply(char *start)
{
    unsigned char state;
    if (mincore(start + TOW_HUGE_PAGE / 2, 1, &state) != 0 || (state & 1))
        return;
    uint64_t before = thread_time();
    if (madvise(start, 1, MADV_POPULATE_WRITE) == 0)
        madvise(start, TOW_HUGE_PAGE, MADV_COLLAPSE);
    uint64_t took = thread_time() - before;
    if (took > SLOW_NS)
        tow_poke(&resting_until, tow_now() + REST_TIMES * took);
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
         at += TOW_HUGE_PAGE)
        supply(tow_pointer(at));
}
