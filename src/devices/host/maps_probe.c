#include "devices/host/maps_probe.h"

#include "base/error.h"
#include "base/os.h"
#include "devices/host/maps_bounds.h"
#include "devices/host/maps_file.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Below any program, and where the kernel puts nothing unless it is asked to. */
#define LOWEST_SLOT UINT64_C(0xd0000)

enum {
    SLOTS_TRIED = 8,  /* each copy of this library in the process takes one */
    READ_BYTES = 128, /* about a line of /proc/self/maps */
    BOUNDS_TRIES = 4, /* other threads may be changing them */
};

/* A page that is unmapped except during a turn of maps_file.h, when it may hold a duplicate. The
 * page above it stays mapped, which keeps other copies of this library away. */
static uint64_t slot;

static uint64_t page_size(void)
{
    return (uint64_t)getpagesize();
}

/* Calls that change mappings bypass the C library, where UCX and the sanitisers hook them. */
static long map_pages(uint64_t hint, uint64_t count, long protection, long sharing)
{
    return syscall(SYS_mmap, hint, count * page_size(), protection, sharing | MAP_ANONYMOUS, -1L,
                   0L);
}

static void unmap_pages(uint64_t start, uint64_t count)
{
    syscall(SYS_munmap, start, count * page_size());
}

static bool claim_slot(void)
{
    for (uint64_t i = 0; !slot && i < SLOTS_TRIED; i++) {
        uint64_t wanted = LOWEST_SLOT + 2 * i * page_size();
        long got = map_pages(wanted, 2, PROT_NONE, MAP_PRIVATE);
        if (got == -1)
            return false;
        slot = (uint64_t)got == wanted ? wanted : 0;
        unmap_pages((uint64_t)got, slot ? 1 : 2);
    }
    return slot;
}

/* The kernel formats only as many lines as a read asks for, so this asks for as many bytes as the
 * last call needed. */
static bool read_slot_line(struct tow_mapping *mapping, char *path)
{
    static size_t needed = READ_BYTES;
    char text[2 * PATH_MAX], *line = text;
    for (size_t size = 0, wanted = needed; size + wanted < sizeof(text); wanted = READ_BYTES) {
        ssize_t got = pread(tow_maps_file_fd(), text + size, wanted, (off_t)size);
        if (got <= 0)
            return false;
        text[size += (size_t)got] = '\0';
        for (char *end; (end = strchr(line, '\n')); line = end + 1) {
            *end = '\0';
            const char *name = tow_mapping_parse(line, mapping);
            if (mapping->start < slot)
                continue;
            needed = (size_t)(end + 1 - text);
            tow_text_copy(path, PATH_MAX, name);
            return mapping->start == slot;
        }
    }
    return false;
}

/* Describes the page at `page` if it is shared. Returns 0, or an errno: EINVAL if the page is
 * private or huge. Linux notes the first such refusal since it started in its log. */
static int describe_duplicate(uint64_t page, struct tow_mapping *mapping, char *path)
{
    tow_maps_file_lock();
    long flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    int error = syscall(SYS_mremap, page, 0L, page_size(), flags, slot) == -1 ? errno : 0;
    if (!error) {
        error = read_slot_line(mapping, path) && mapping->shared ? 0 : EIO;
        unmap_pages(slot, 1);
    }
    tow_maps_file_unlock();
    return error;
}

/* This thread's number in /proc, which may be another pid namespace's; or 0. /proc/self would not
 * do, as it shows no mappings once the main thread has exited. */
static unsigned long own_number(void)
{
    static _Thread_local unsigned long number;
    static _Thread_local unsigned forks;
    if (number && forks == tow_fork_count())
        return number;
    char link[64] = ""; /* "PID/task/TID" */
    const char *last =
        readlink("/proc/thread-self", link, sizeof(link) - 1) > 0 ? strrchr(link, '/') : NULL;
    forks = tow_fork_count();
    return number = last ? strtoul(last + 1, NULL, 10) : 0;
}

/* The path of the file that is mapped from exactly `start` to `end`, or TOW_ERR_NOT_FOUND. */
static tow_status read_link(uint64_t start, uint64_t end, char *path)
{
    char entry[80];
    unsigned long number = own_number();
    if (!number)
        return TOW_ERR_UNSUPPORTED;
    snprintf(entry, sizeof(entry), "/proc/%lu/map_files/%lx-%lx", number, start, end);
    ssize_t size = readlink(entry, path, PATH_MAX - 1);
    path[size < 0 ? 0 : size] = '\0';
    return size >= 0 ? TOW_OK : errno == ENOENT ? TOW_ERR_NOT_FOUND : TOW_ERR_UNSUPPORTED;
}

/* The kernel ORs the word with 0. It wakes a waiter there only if the word has an unlikely value,
 * and waiters must bear waking for nothing. Returns 0 or an errno. */
static int try_writing(uint64_t word)
{
    int unused = 0;
    return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0L, 0L, word,
                   FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0x6b5)) < 0
               ? errno
               : 0;
}

/* The kernel compares the word, and then moves no waiters. */
static bool can_read(uint64_t word)
{
    int unused = 0;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, &unused, 0L) >= 0 ||
           errno == EAGAIN;
}

/* Of a private mapping. False if the page cannot even be read, for which there are many causes. */
static bool find_rights(uint64_t address, struct tow_mapping *mapping)
{
    uint64_t word = address - address % sizeof(int);
    int error = try_writing(word);
    mapping->writable = !error;
    return mapping->readable = !error || (error == EFAULT && can_read(word));
}

/* TOW_ERR_NOT_FOUND if the mapping is no file's. A missing entry shows that only if the bounds were
 * right, so they are checked afterwards. */
static tow_status find_file(uint64_t address, struct tow_extent *bounds, char *path)
{
    if (!tow_extent_recall(address, bounds) && !tow_extent_find(address, bounds))
        return TOW_ERR_UNSUPPORTED;
    for (int tries = 0; tries < BOUNDS_TRIES; tries++) {
        struct tow_extent asked = *bounds;
        tow_status status = read_link(asked.start, asked.end, path);
        if (!tow_extent_find(address, bounds))
            break;
        if (bounds->start == asked.start && bounds->end == asked.end)
            return status;
    }
    return TOW_ERR_UNSUPPORTED;
}

static bool describe_private(uint64_t address, struct tow_extent bounds, bool glances,
                             struct tow_mapping *mapping, char *path)
{
    if (glances && tow_extent_holds(bounds)) {
        *mapping = (struct tow_mapping){bounds.start, bounds.end, .backing = TOW_BACKED_BY_UNKNOWN};
        path[0] = '\0';
        return find_rights(address, mapping);
    }
    tow_status status = find_file(address, &bounds, path);
    if (status == TOW_ERR_UNSUPPORTED)
        return false;
    *mapping =
        (struct tow_mapping){bounds.start, bounds.end, .anonymous = status == TOW_ERR_NOT_FOUND};
    tow_mapping_classify(mapping, path);
    /* Other sorts, such as a memfd, are judged by their inode. */
    bool is_plain = mapping->anonymous || (mapping->backing == TOW_BACKED_BY_FILE && *path == '/');
    return is_plain && find_rights(address, mapping);
}

/* Widens the description of one page's duplicate to the mapping that the page is in. */
static bool describe_shared(uint64_t page, struct tow_extent bounds, bool glances,
                            struct tow_mapping *mapping, const char *path)
{
    if (!glances || !tow_extent_holds(bounds)) {
        tow_extent_recall(page, &bounds);
        if (!tow_extent_find(page, &bounds))
            return false;
    }
    mapping->offset -= page - bounds.start;
    mapping->start = bounds.start;
    mapping->end = bounds.end;
    tow_mapping_classify(mapping, path);
    return true;
}

tow_status tow_probe_mapping(uint64_t address, uint64_t end, bool glances,
                             struct tow_mapping *mapping, char *path)
{
    uint64_t size = page_size(), page = address - address % size;
    struct tow_extent bounds = {page, tow_max(end + -end % size, page + size)};
    int error = describe_duplicate(page, mapping, path);
    if (error ? error == EINVAL && describe_private(address, bounds, glances, mapping, path)
              : describe_shared(page, bounds, glances, mapping, path))
        return TOW_OK;
    bool unmapped = syscall(SYS_msync, page, size, (long)MS_ASYNC) != 0 && errno == ENOMEM;
    return unmapped ? TOW_ERR_NOT_FOUND : TOW_ERR_UNSUPPORTED;
}

/* Whether the middle two of four new pages, with `protection`, are described as what they are. */
static bool try_out(long sharing, long protection)
{
    long pages = map_pages(0, 4, PROT_NONE, sharing);
    if (pages == -1)
        return false;
    uint64_t start = (uint64_t)pages + page_size(), end = start + 2 * page_size();
    bool shared = sharing == MAP_SHARED;
    struct tow_mapping found;
    char path[PATH_MAX];
    bool right = syscall(SYS_mprotect, start, end - start, protection) == 0 &&
                 tow_probe_mapping(start, start + 1, false, &found, path) == TOW_OK &&
                 found.start == start && found.end == end && found.shared == shared &&
                 found.anonymous == !shared && found.writable == !!(protection & PROT_WRITE) &&
                 (!shared || (found.offset == page_size() && !read_link(start, end, path)));
    unmap_pages((uint64_t)pages, 4);
    return right;
}

static bool works;

/* Before Linux 5.16, growth counts as committed for a moment even though it then fails. Where
 * memory is not overcommitted, that could make another allocation fail. */
static void try_all_out(void)
{
    works = !tow_memory_is_strict() && claim_slot() && try_out(MAP_SHARED, PROT_READ) &&
            try_out(MAP_PRIVATE, PROT_READ) && try_out(MAP_PRIVATE, PROT_READ | PROT_WRITE);
}

bool tow_probes_work(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, try_all_out);
    return works;
}
