#include "memory/kinds/maps.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* PROCMAP_QUERY, from Linux 6.11. Older kernels only have the text. */
struct mapping_query {
    uint64_t size, query_flags, query_address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
#define MAPPING_QUERY _IOWR('f', 17, struct mapping_query)
enum {
    READABLE = 1,
    WRITABLE = 2,
    SHARED = 8,
    OR_THE_NEXT = 16
};

struct line {
    struct tow_mapping mapping;
    const char *path;
};

struct tow_maps {
    struct tow_mapping last;
    struct tow_writer text;
    struct line *lines;
    size_t count, capacity;
};

/* Opening the file costs several queries, and a descriptor that may not be there. So one is kept
 * for all. The upper half is the count of forks, since a child's copy would describe the parent. */
static _Atomic uint64_t kept;

/* The count of forks plus one, while a thread reads the text through that descriptor. */
static atomic_uint reading;

static int kept_fd(void)
{
    uint64_t value = kept;
    return value >> 32 == tow_fork_count() ? (int)(uint32_t)value - 1 : -1;
}

static tow_status open_file(int *fd)
{
    *fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (*fd >= 0)
        return TOW_OK;
    bool exhausted = tow_status_of_errno(errno) == TOW_ERR_NO_MEMORY;
    return tow_fail_errno(exhausted ? TOW_ERR_NO_MEMORY : TOW_ERR_UNSUPPORTED, errno,
                          "cannot open /proc/self/maps");
}

static tow_status keep_file(void)
{
    uint64_t old = kept;
    if (kept_fd() >= 0)
        return TOW_OK;
    int fd;
    tow_status status = open_file(&fd);
    uint64_t value = (uint64_t)tow_fork_count() << 32 | (uint32_t)(tow_close_on_fork(fd) + 1);
    if (status == TOW_OK && !atomic_compare_exchange_strong(&kept, &old, value))
        tow_close(&fd);
    return status;
}

void tow_maps_prepare(void)
{
    keep_file();
}

tow_status tow_maps_open(struct tow_maps **maps)
{
    tow_status status = keep_file();
    if (status == TOW_OK && !(*maps = calloc(1, sizeof(**maps))))
        return tow_fail_memory();
    return status;
}

void tow_maps_close(struct tow_maps *maps)
{
    free(maps->text.data);
    free(maps->lines);
    free(maps);
}

static bool begins(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_driver(const char *path)
{
    return begins(path, "/dev/") && !begins(path, "/dev/shm/") && !begins(path, "/dev/zero") &&
           !begins(path, "/dev/hugepages");
}

static enum tow_backing backing_of(const struct tow_mapping *mapping, const char *path)
{
    if (begins(path, "/memfd:"))
        return TOW_BACKED_BY_MEMFD;
    if (begins(path, "/anon_hugepage"))
        return TOW_BACKED_BY_HUGE_PAGES;
    /* A System V segment's inode is its id, which may be 0. */
    if (begins(path, "/SYSV"))
        return mapping->start % TOW_HUGE_PAGE || mapping->end % TOW_HUGE_PAGE
                   ? TOW_BACKED_BY_MEMORY
                   : TOW_BACKED_BY_HUGE_PAGES;
    bool nameless = !mapping->inode || begins(path, "/dev/zero") || begins(path, "[anon_shmem:");
    return nameless || mapping->driver_owned ? TOW_BACKED_BY_MEMORY : TOW_BACKED_BY_FILE;
}

/* Reads a number and steps over the separator after it. */
static uint64_t take_number(char **text, int base)
{
    uint64_t value = strtoull(*text, text, base);
    *text += **text != '\0';
    return value;
}

/* "start-end rwxs offset major:minor inode   path" */
static struct line parse_line(char *text)
{
    struct tow_mapping mapping = {.start = take_number(&text, 16)};
    mapping.end = take_number(&text, 16);
    if (strnlen(text, 5) == 5) {
        mapping.readable = text[0] == 'r';
        mapping.writable = text[1] == 'w';
        mapping.shared = text[3] == 's';
        text += 5;
    }
    mapping.offset = take_number(&text, 16);
    unsigned major = (unsigned)take_number(&text, 16);
    unsigned minor = (unsigned)take_number(&text, 16);
    mapping.device = makedev(major, minor);
    mapping.inode = take_number(&text, 10);
    text += strspn(text, " ");
    mapping.driver_owned = is_driver(text);
    mapping.backing = backing_of(&mapping, text);
    return (struct line){mapping, text};
}

static tow_status read_all(int fd, struct tow_writer *text)
{
    char chunk[4096];
    for (ssize_t got; (got = read(fd, chunk, sizeof(chunk)));) {
        if (got < 0 && errno != EINTR)
            return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot read /proc/self/maps");
        tow_put(text, chunk, got > 0 ? (size_t)got : 0);
    }
    return TOW_OK;
}

/* Threads take turns, as they share its position. A turn from before a fork does not count. */
static tow_status read_kept(struct tow_writer *text)
{
    unsigned turn = tow_fork_count() + 1;
    for (unsigned rounds = 0; atomic_exchange(&reading, turn) == turn;)
        tow_backoff(&rounds);
    lseek(kept_fd(), 0, SEEK_SET);
    tow_status status = read_all(kept_fd(), text);
    reading = 0;
    return status;
}

static tow_status read_text(struct tow_maps *maps)
{
    int fd;
    tow_status status = open_file(&fd);
    if (status == TOW_OK)
        status = read_all(fd, &maps->text);
    else if (status == TOW_ERR_NO_MEMORY)
        status = read_kept(&maps->text);
    tow_close(&fd);
    if (status != TOW_OK)
        return status;
    tow_put_u8(&maps->text, 0);
    if (maps->text.failed)
        return tow_fail_memory();
    char *rest = (char *)maps->text.data;
    for (char *text; (text = strsep(&rest, "\n")) && *text;) {
        if (!tow_grow(&maps->lines, &maps->capacity, maps->count + 1, sizeof(*maps->lines)))
            return tow_fail_memory();
        maps->lines[maps->count++] = parse_line(text);
    }
    return TOW_OK;
}

static tow_status find_in_text(struct tow_maps *maps, uint64_t address, char *path)
{
    tow_status status = maps->text.size ? TOW_OK : read_text(maps);
    if (status != TOW_OK)
        return status;
    size_t low = 0;
    for (size_t high = maps->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (maps->lines[middle].mapping.end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == maps->count)
        return TOW_ERR_NOT_FOUND;
    const struct line *line = &maps->lines[low];
    maps->last = line->mapping;
    tow_text_copy(path, PATH_MAX, line->path);
    return TOW_OK;
}

static tow_status find(struct tow_maps *maps, uint64_t address, char *path)
{
    struct mapping_query query = {.size = sizeof(query),
                                  .query_flags = OR_THE_NEXT,
                                  .query_address = address,
                                  .name_size = PATH_MAX,
                                  .name = (uintptr_t)path};
    path[0] = '\0';
    if (maps->text.size)
        return find_in_text(maps, address, path);
    if (ioctl(kept_fd(), MAPPING_QUERY, &query) != 0)
        return errno == ENOENT ? TOW_ERR_NOT_FOUND : find_in_text(maps, address, path);
    maps->last = (struct tow_mapping){.start = query.start,
                                      .end = query.end,
                                      .device = makedev(query.major, query.minor),
                                      .inode = query.inode,
                                      .offset = query.offset,
                                      .readable = query.flags & READABLE,
                                      .writable = query.flags & WRITABLE,
                                      .shared = query.flags & SHARED,
                                      .driver_owned = is_driver(path)};
    maps->last.backing = backing_of(&maps->last, path);
    return TOW_OK;
}

tow_status tow_maps_find(struct tow_maps *maps, uint64_t address, struct tow_mapping *mapping,
                         char *path)
{
    char unwanted[PATH_MAX];
    tow_status status = TOW_OK;
    if (path || address < maps->last.start || address >= maps->last.end)
        status = find(maps, address, path ? path : unwanted);
    *mapping = maps->last;
    return status == TOW_OK && address < mapping->start ? TOW_ERR_NOT_FOUND : status;
}

tow_status tow_maps_next(struct tow_maps *maps, uint64_t address, struct tow_mapping *mapping)
{
    char unwanted[PATH_MAX];
    tow_status status = find(maps, address, unwanted);
    *mapping = maps->last;
    return status;
}
