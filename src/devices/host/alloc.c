#include "devices/host/alloc.h"

#include "base/linux.h"
#include "base/log.h"
#include "base/os.h"
#include "devices/host/file.h"
#include "devices/host/memfds.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

struct allocation {
    struct tow_range range;
    struct tow_memfd *file; /* NULL if it is private, or was made when no descriptor was free */
    /* 0 if it is private, since only shared memory keeps its pages through MADV_DONTNEED. */
    uint64_t id;
    char name[64];
};

static struct tow_ranges allocations;
static uint64_t last_id;
TOW_FORK_LOCK(allocations, 103)

static struct allocation *holding(uint64_t address, uint64_t length)
{
    struct tow_range *range = tow_ranges_first_covering(&allocations, 0, address, address + length);
    return range ? TOW_CONTAINER(range, struct allocation, range) : NULL;
}

/* Scattered small blocks miss the TLB on every block. Collapsing gives shared memory huge pages
 * even where the system hands none out on a fault, but it skips stretches with no page at all. */
void tow_host_prefer_huge_pages(char *address, size_t size, int fd, uint64_t offset)
{
    size_t whole = size / TOW_HUGE_PAGE * TOW_HUGE_PAGE;
    madvise(address, whole, MADV_HUGEPAGE);
    for (size_t at = 0; fd >= 0 && at < whole; at += TOW_HUGE_PAGE) {
        if (fallocate(fd, 0, (off_t)(offset + at), 1) != 0 ||
            (madvise(address + at, TOW_HUGE_PAGE, MADV_COLLAPSE) != 0 && errno != EAGAIN))
            return;
    }
}

/* Pages that could be refused later are taken now, since touching one would raise SIGBUS. */
static tow_status map_anonymous(const struct tow_wish *wish, const char *name, void **address)
{
    int huge = wish->method == TOW_ALLOC_HUGE ? MAP_HUGETLB | MFD_HUGE_2MB | MAP_POPULATE : 0;
    size_t spare =
        wish->method == TOW_ALLOC_TRANSPARENT && wish->size >= TOW_HUGE_PAGE ? TOW_HUGE_PAGE : 0;
    char *mapped = mmap(NULL, wish->size + spare, PROT_READ | PROT_WRITE,
                        (wish->shared ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS | huge, -1, 0);
    if (mapped == MAP_FAILED)
        return tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot map %zu bytes", wish->size);
    if (huge && !tow_huge_pages_present((uintptr_t)mapped, (uintptr_t)mapped + wish->size)) {
        munmap(mapped, wish->size);
        return tow_fail(TOW_ERR_NO_MEMORY, "this process may not have %zu bytes of huge pages",
                        wish->size);
    }
    size_t lead = spare ? -(uintptr_t)mapped % spare : 0;
    munmap(mapped, lead);
    munmap(mapped + lead + wish->size, spare - lead);
    *address = mapped + lead;
    prctl(PR_SET_VMA, PR_SET_VMA_ANON_NAME, *address, wish->size, name);
    return TOW_OK;
}

static tow_status map_shared(const struct tow_wish *wish, struct allocation *allocation,
                             void **address)
{
    errno = 0;
    tow_status status = tow_memfd_open(
        allocation->name, wish->size,
        wish->method == TOW_ALLOC_HUGE ? MFD_HUGETLB | MFD_HUGE_2MB : 0, &allocation->file);
    if (status != TOW_OK && tow_lacks_descriptors(errno))
        return map_anonymous(wish, allocation->name, address);
    if (status == TOW_OK)
        status = tow_map_shared(allocation->file->fd, wish->size, true, address);
    if (status == TOW_OK)
        fcntl(allocation->file->fd, F_ADD_SEALS, F_SEAL_SEAL);
    return status;
}

static void do_without_descriptor(struct allocation *allocation)
{
    static atomic_bool warned;
    if (allocation->file)
        tow_memfd_give_up(allocation->file);
    if (!atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN, "descriptors are running short, so peers cannot map new allocations "
                              "and will take slower routes to them (this is said only once)");
}

tow_status tow_host_alloc(struct tow_wish *wish, void **address)
{
    struct sysinfo machine;
    if (wish->method > TOW_ALLOC_PAGES)
        return tow_fail(TOW_ERR_INVALID, "that method gives no host memory");
    if (wish->size > INT64_MAX ||
        (sysinfo(&machine) == 0 &&
         wish->size / machine.mem_unit > machine.totalram + machine.totalswap))
        return tow_fail(TOW_ERR_NO_MEMORY, "%zu bytes are more than this machine has", wish->size);
    struct allocation *allocation = calloc(1, sizeof(*allocation));
    if (!allocation)
        return tow_fail_memory();
    size_t page = wish->method == TOW_ALLOC_HUGE ? TOW_HUGE_PAGE : (size_t)getpagesize();
    wish->size = (wish->size + page - 1) / page * page;
    tow_text_copy(allocation->name, sizeof(allocation->name), wish->name ? wish->name : "towline");
    tow_status status = wish->shared ? map_shared(wish, allocation, address)
                                     : map_anonymous(wish, allocation->name, address);
    if (status != TOW_OK) {
        tow_memfd_close(allocation->file);
        free(allocation);
        return status;
    }
    if (wish->method == TOW_ALLOC_TRANSPARENT)
        tow_host_prefer_huge_pages(*address, wish->size,
                                   allocation->file ? allocation->file->fd : -1, 0);
    if (wish->shared && !(allocation->file && tow_fd_is_spare(allocation->file->fd)))
        do_without_descriptor(allocation);
    allocation->range.start = (uintptr_t)*address;
    allocation->range.end = allocation->range.start + wish->size;
    lock_allocations();
    allocation->id = wish->shared ? ++last_id : 0;
    tow_ranges_insert(&allocations, &allocation->range);
    unlock_allocations();
    return TOW_OK;
}

tow_status tow_host_free(void *address)
{
    lock_allocations();
    struct allocation *found = holding((uintptr_t)address, 1);
    found = found && found->range.start == (uintptr_t)address ? found : NULL;
    if (found)
        tow_ranges_remove(&allocations, &found->range);
    unlock_allocations();
    if (!found)
        return tow_fail(TOW_ERR_INVALID, "%p did not come from tow_alloc", address);
    munmap(address, found->range.end - found->range.start);
    tow_memfd_close(found->file);
    free(found);
    return TOW_OK;
}

uint64_t tow_host_identify(uint64_t address, char *name, size_t size)
{
    lock_allocations();
    const struct allocation *found = holding(address, 1);
    uint64_t id = found ? found->id : 0;
    if (name)
        tow_text_copy(name, size, found ? found->name : "");
    unlock_allocations();
    return id;
}

void tow_host_recognise(uint64_t address, uint64_t length, struct tow_facts *facts)
{
    lock_allocations();
    const struct allocation *found = holding(address, length);
    if (found) {
        facts->base = found->range.start;
        facts->size = found->range.end - found->range.start;
        facts->id = found->id;
    }
    unlock_allocations();
}

/* Reading a private page would only give it the zero page. */
static int populate(void *start, size_t size)
{
    if (madvise(start, size, MADV_POPULATE_WRITE) == 0 ||
        (errno == EINVAL && madvise(start, size, MADV_POPULATE_READ) == 0))
        return 0;
    return errno == EINVAL ? madvise(start, size, MADV_WILLNEED) : -1;
}

tow_status tow_host_advise(uint64_t address, uint64_t length, tow_advice advice)
{
    uint64_t lead = address % (uint64_t)getpagesize();
    void *start = tow_pointer(address - lead);
    int result = advice == TOW_ADVISE_WILL_NEED
                     ? populate(start, lead + length)
                     : madvise(start, lead + length,
                               advice == TOW_ADVISE_HUGE_PAGES ? MADV_HUGEPAGE : MADV_NORMAL);
    if (result == 0)
        return TOW_OK;
    return tow_fail_errno(errno == EINVAL ? TOW_ERR_UNSUPPORTED : tow_status_of_errno(errno), errno,
                          "the kernel takes no such advice for %#lx", address);
}
