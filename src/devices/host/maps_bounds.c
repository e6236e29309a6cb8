#include "devices/host/maps_bounds.h"

#include "base/util.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    REMEMBERED = 16,
    GALLOP = 16 /* a power of two */
};

/* Threads use these without a lock, since a wrong guess only costs time. */
static struct {
    _Atomic uint64_t start, end;
} remembered[REMEMBERED];
static atomic_uint next_place;

static size_t place_of(uint64_t address, struct tow_extent *bounds)
{
    for (size_t i = 0; i < REMEMBERED; i++) {
        struct tow_extent one = {tow_peek(&remembered[i].start), tow_peek(&remembered[i].end)};
        if (one.start <= address && address < one.end) {
            *bounds = one;
            return i;
        }
    }
    return REMEMBERED;
}

bool tow_extent_recall(uint64_t address, struct tow_extent *bounds)
{
    return place_of(address, bounds) < REMEMBERED;
}

static void remember(uint64_t address, struct tow_extent bounds)
{
    size_t place = place_of(address, &(struct tow_extent){0});
    place = place < REMEMBERED ? place : next_place++ % REMEMBERED;
    tow_poke(&remembered[place].start, bounds.start);
    tow_poke(&remembered[place].end, bounds.end);
}

struct search {
    uint64_t page_size;
    uint64_t obstacle; /* a page of the main thread's stack, which is always mapped */
};

/* Asks mremap() to grow the range over the obstacle, which always fails; how it fails gives the
 * answer. Locked memory may give EAGAIN. The C library is bypassed because UCX hooks its mremap(),
 * and would drop its registrations of the range. */
static bool is_one_mapping(const struct search *search, uint64_t start, uint64_t end)
{
    if (start >= end || end > search->obstacle)
        return false;
    uint64_t grown = search->obstacle + search->page_size - start;
    return syscall(SYS_mremap, start, end - start, grown, 0L, 0L) == -1 &&
           (errno == ENOMEM || errno == EAGAIN);
}

/* Moves one bound outwards by `step`, if the mapping reaches that far. */
static bool widen(const struct search *search, struct tow_extent *bounds, bool up, uint64_t step)
{
    struct tow_extent wider = {bounds->start - (up ? 0 : step), bounds->end + (up ? step : 0)};
    bool reaches = is_one_mapping(search, wider.start, wider.end);
    if (reaches)
        *bounds = wider;
    return reaches;
}

static void widen_fully(const struct search *search, struct tow_extent *bounds, bool up)
{
    uint64_t step = search->page_size;
    while (widen(search, bounds, up, step))
        step *= GALLOP;
    while ((step /= 2) >= search->page_size)
        widen(search, bounds, up, step);
}

/* Keeps each end of a wrong guess that is still within the mapping. */
static bool narrow(const struct search *search, uint64_t address, struct tow_extent *bounds)
{
    uint64_t start = address - address % search->page_size, end = start + search->page_size;
    if (!is_one_mapping(search, start, end))
        return false;
    if (!is_one_mapping(search, bounds->start, end))
        bounds->start = start;
    if (!is_one_mapping(search, start, bounds->end))
        bounds->end = end;
    return true;
}

static struct search start_search(void)
{
    uint64_t page_size = (uint64_t)getpagesize();
    return (struct search){page_size, getauxval(AT_RANDOM) / page_size * page_size};
}

bool tow_extent_holds(struct tow_extent bounds)
{
    struct search search = start_search();
    return is_one_mapping(&search, bounds.start, bounds.end);
}

bool tow_extent_find(uint64_t address, struct tow_extent *bounds)
{
    struct search search = start_search();
    if (!is_one_mapping(&search, bounds->start, bounds->end) && !narrow(&search, address, bounds))
        return false;
    widen_fully(&search, bounds, true);
    widen_fully(&search, bounds, false);
    if (bounds->end == search.obstacle) /* it may go on beyond */
        return false;
    remember(address, *bounds);
    return true;
}
