#include "devices/host/adopt.h"

#include "base/linux.h"
#include "base/log.h"
#include "base/os.h"
#include "devices/cuda/cuda.h"
#include "devices/cuda/driver.h"
#include "devices/host/alloc.h"
#include "devices/host/freeze.h"
#include "devices/host/maps.h"
#include "devices/host/memfds.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define LEAST_BYTES TOW_MIB
#define STEP_BYTES (32 * TOW_MIB) /* the most that exists twice at any time */

enum {
    ADOPTIONS_MAX = 256, /* each holds a descriptor */
    SCRAPS_MAX = 4096    /* each stays a mapping of its own, and a process has about 65,000 */
};

/* One adopted range. Parts of it may have been disowned or unmapped since, so find_part() asks the
 * kernel. */
struct adoption {
    uint64_t start, end;
    uint64_t origin; /* the address of the file's offset 0, which lines up the huge pages */
    struct tow_memfd *file;
    bool inherited;  /* a forked child reads the file */
    unsigned scraps; /* small parts that were disowned alone */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct adoption adoptions[ADOPTIONS_MAX];
static atomic_size_t count;

static uint64_t page_below(uint64_t address)
{
    return address - address % (uint64_t)getpagesize();
}

static uint64_t page_above(uint64_t address)
{
    return page_below(address + (uint64_t)getpagesize() - 1);
}

static uint64_t step_at(uint64_t at, uint64_t end)
{
    return tow_min(end - at, STEP_BYTES - at % STEP_BYTES);
}

static int protection_of(const struct tow_mapping *mapping)
{
    return (mapping->readable ? PROT_READ : 0) | (mapping->writable ? PROT_WRITE : 0);
}

/* The first stretch from `at` up to `end` that is still the adoption's, or TOW_ERR_NOT_FOUND. */
static tow_status find_part(struct tow_maps *maps, const struct adoption *adoption, uint64_t at,
                            uint64_t end, struct tow_mapping *part)
{
    for (; at < end; at = part->end) {
        tow_status status = tow_maps_next(maps, at, part);
        if (status != TOW_OK)
            return status;
        if (part->start < end && part->shared && part->inode == adoption->file->key.start &&
            part->device == adoption->file->key.space &&
            part->start - part->offset == adoption->origin) {
            part->start = tow_max(part->start, at);
            part->end = tow_min(part->end, end);
            return TOW_OK;
        }
    }
    return TOW_ERR_NOT_FOUND;
}

static void forget_the_unmapped(void)
{
    struct tow_maps *maps;
    if (!count || tow_maps_open(&maps) != TOW_OK)
        return;
    for (size_t i = count; i--;) {
        struct adoption *adoption = &adoptions[i];
        struct tow_mapping part;
        tow_status status = find_part(maps, adoption, adoption->start, adoption->end, &part);
        if (status == TOW_OK)
            adoption->start = part.start;
        if (status == TOW_ERR_NOT_FOUND) {
            tow_memfd_close(adoption->file);
            *adoption = adoptions[--count];
        }
    }
    tow_maps_close(maps);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    for (size_t i = 0; i < count; i++)
        adoptions[i].inherited = true;
    pthread_mutex_unlock(&lock);
}

/* After a fork, makes the child's adopted pages private, so the parent does not see its writes. */
static void in_child(void)
{
    struct tow_maps *maps = NULL;
    if (count)
        tow_maps_open(&maps);
    for (; count; count--) {
        struct adoption *adoption = &adoptions[count - 1];
        for (struct tow_mapping part = {.end = adoption->start};
             maps && find_part(maps, adoption, part.end, adoption->end, &part) == TOW_OK;)
            (void)mmap(tow_pointer(part.start), part.end - part.start, protection_of(&part),
                       MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, adoption->file->fd,
                       (off_t)(part.start - adoption->origin));
        tow_memfd_close(adoption->file);
    }
    if (maps)
        tow_maps_close(maps);
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void survive_fork(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

static tow_status fail_moving(void)
{
    return tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "its pages cannot be moved");
}

/* Copies the bytes for the address `at` between the adoption's file and `memory`. */
static bool copy_step(const struct adoption *adoption, bool to_file, char *memory, uint64_t at,
                      uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        off_t offset = (off_t)(at + done - adoption->origin);
        ssize_t moved = to_file ? pwrite(adoption->file->fd, memory + done, size - done, offset)
                                : pread(adoption->file->fd, memory + done, size - done, offset);
        if (moved <= 0)
            return false;
        done += (uint64_t)moved;
    }
    return true;
}

/* Fills `copy` and puts it in place of the pages in one step, so a reader sees the same bytes
 * throughout, and a writer waits. `copy` maps the file if `to_file`, and else is private. */
static bool replace_pages(const struct adoption *adoption, bool to_file, char *copy, uint64_t at,
                          uint64_t size, int protection)
{
    struct tow_freeze freeze;
    tow_freeze_begin(&freeze, at, size);
    bool replaced =
        copy_step(adoption, to_file, to_file ? tow_pointer(at) : copy, at, size) &&
        mprotect(copy, size, protection) == 0 &&
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, tow_pointer(at)) != MAP_FAILED;
    tow_freeze_end(&freeze);
    return replaced;
}

/* A device that has pinned the old pages would go on using those. */
static tow_status check_unpinned(uint64_t start, uint64_t end)
{
    if (msync(tow_pointer(start), end - start, MS_INVALIDATE) != 0)
        return tow_fail(TOW_ERR_UNSUPPORTED, "it is locked");
    for (uint64_t at = start; tow_cuda_loaded() && at < end; at += (uint64_t)getpagesize()) {
        if (tow_cuda_has_pinned(at))
            return tow_fail(TOW_ERR_UNSUPPORTED, "CUDA has pinned it");
    }
    return TOW_OK;
}

static tow_status move_out(struct adoption *adoption, const struct tow_mapping *part)
{
    if (check_unpinned(part->start, part->end) != TOW_OK)
        return TOW_ERR_UNSUPPORTED;
    if (part->end - part->start < LEAST_BYTES && ++adoption->scraps > SCRAPS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "its pool has been deregistered in too many small parts");
    uint64_t at = part->start, room = part->end - at + TOW_HUGE_PAGE;
    char *mapped = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return fail_moving();
    madvise(mapped, room, MADV_HUGEPAGE);
    char *copy = mapped + (at - (uintptr_t)mapped) % TOW_HUGE_PAGE;
    munmap(mapped, (size_t)(copy - mapped));
    tow_status status = TOW_OK;
    for (uint64_t size; at < part->end; copy += size, at += size) {
        size = step_at(at, part->end);
        if (!replace_pages(adoption, false, copy, at, size, protection_of(part))) {
            status = fail_moving();
            break;
        }
        if (!adoption->inherited)
            fallocate(adoption->file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)(at - adoption->origin), (off_t)size);
    }
    munmap(copy, (size_t)(mapped + room - copy));
    return status;
}

static void disown(struct adoption *adoption, uint64_t start, uint64_t end)
{
    struct tow_maps *maps = NULL;
    struct tow_mapping part = {.end = start};
    tow_status status = tow_maps_open(&maps);
    while (status == TOW_OK && (status = find_part(maps, adoption, part.end, end, &part)) == TOW_OK)
        status = move_out(adoption, &part);
    if (status != TOW_ERR_NOT_FOUND && adoption->scraps <= SCRAPS_MAX + 1)
        tow_log(TOW_LOG_WARN, "the memory at %#lx keeps its bytes but stays shared: %s", start,
                tow_last_error());
    if (maps)
        tow_maps_close(maps);
}

static bool overlaps(const struct adoption *adoption, uint64_t start, uint64_t end)
{
    return tow_max(start, adoption->start) < tow_min(end, adoption->end);
}

bool tow_host_has_adopted(uint64_t start, uint64_t end)
{
    if (!count)
        return false;
    bool any = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++)
        any |= overlaps(&adoptions[i], start, end);
    pthread_mutex_unlock(&lock);
    return any;
}

void tow_host_disown(uint64_t start, uint64_t end)
{
    start = page_above(start);
    end = page_below(end);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++) {
        if (overlaps(&adoptions[i], start, end))
            disown(&adoptions[i], start, end);
    }
    forget_the_unmapped();
    pthread_mutex_unlock(&lock);
}

static tow_status check_movable(uint64_t start, uint64_t end, tow_detector detect)
{
    struct tow_facts facts;
    tow_status status = detect(start, end - start, &facts);
    if (status == TOW_OK && !(facts.anonymous && facts.writable))
        return tow_fail(TOW_ERR_UNSUPPORTED, "it is not private, anonymous and writable");
    return status == TOW_OK ? check_unpinned(start, end) : status;
}

/* The kernel does the copying, so that a lack of memory is an error and not a signal. */
static tow_status move_in(const struct adoption *adoption)
{
    char *mapped;
    uint64_t at = adoption->start, end = adoption->end, origin = adoption->origin;
    tow_status status = tow_map_shared(adoption->file->fd, end - origin, true, (void **)&mapped);
    if (status != TOW_OK)
        return status;
    madvise(mapped, end - origin, MADV_HUGEPAGE);
    munmap(mapped, at - origin);
    for (uint64_t size; at < end; at += size) {
        size = step_at(at, end);
        char *copy = mapped + (at - origin);
        uint64_t lead = tow_min(-at % TOW_HUGE_PAGE, size);
        tow_host_prefer_huge_pages(copy + lead, size - lead, adoption->file->fd,
                                   at + lead - origin);
        if (!replace_pages(adoption, true, copy, at, size, PROT_READ | PROT_WRITE)) {
            status = fail_moving();
            munmap(copy, end - at);
            break;
        }
        madvise(tow_pointer(at), size, MADV_POPULATE_WRITE);
    }
    return status;
}

static tow_status adopt(uint64_t start, uint64_t end)
{
    struct adoption adoption = {start, end, start - start % TOW_HUGE_PAGE};
    tow_status status = tow_memfd_open("towline-adopted", end - adoption.origin, 0, &adoption.file);
    if (status != TOW_OK)
        return status;
    if (!tow_fd_is_spare(adoption.file->fd)) {
        tow_memfd_close(adoption.file);
        return tow_fail(TOW_ERR_NO_MEMORY, "descriptors are running short");
    }
    adoptions[count++] = adoption;
    struct tow_fault fault = tow_fault_of(move_in(&adoption));
    if (fault.status != TOW_OK) {
        disown(&adoption, start, end);
        forget_the_unmapped();
    }
    return tow_fault_raise(&fault);
}

void tow_host_adopt(uint64_t start, uint64_t end, tow_detector detect)
{
    start = page_above(start);
    end = page_below(end);
    if (end < start || end - start < LEAST_BYTES)
        return;
    tow_status status = check_movable(start, end, detect);
    pthread_mutex_lock(&lock);
    forget_the_unmapped();
    if (status == TOW_OK && count == ADOPTIONS_MAX)
        status = tow_fail(TOW_ERR_LIMIT, "a process adopts at most %d ranges", ADOPTIONS_MAX);
    if (status == TOW_OK)
        status = adopt(start, end);
    pthread_mutex_unlock(&lock);
    if (status != TOW_OK)
        tow_log(status == TOW_ERR_UNSUPPORTED ? TOW_LOG_INFO : TOW_LOG_WARN,
                "the memory at %#lx is not adopted: %s", start, tow_last_error());
}
