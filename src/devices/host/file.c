#include "devices/host/file.h"

#include "base/os.h"
#include "devices/host/memfds.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    NEIGHBOURS = 4
};

/* Hints that spare most searches: the descriptor that was found last, since files tend to be
 * registered in the order of their opening, and the last memfd that had none. */
static atomic_int last_found;
static _Atomic uint64_t last_missed;

struct identity {
    uint64_t device, inode;
};

static bool is_the_file(const struct stat *about, struct identity file)
{
    return S_ISREG(about->st_mode) && about->st_dev == file.device && about->st_ino == file.inode;
}

static bool leads_to(int fd, struct identity file)
{
    struct stat about;
    return tow_fd_peek(fd, &about) == 0 && is_the_file(&about, file);
}

static int find_near_last(struct identity file)
{
    for (int fd = last_found, end = fd + NEIGHBOURS; fd < end; fd++) {
        if (leads_to(fd, file) && !(fcntl(fd, F_GETFL) & O_PATH))
            return fd;
    }
    errno = ENOENT;
    return -1;
}

/* One of the application's descriptors for the file, which it may close at any time; or -1 and
 * errno. The O_PATH descriptors that are held for peers count too. */
static int find_descriptor(struct identity file)
{
    int found = find_near_last(file);
    if (found < 0) {
        DIR *directory = opendir("/proc/self/fd");
        if (!directory)
            return -1;
        for (struct dirent *entry; (entry = readdir(directory));) {
            int fd = (int)strtol(entry->d_name, NULL, 10);
            if (leads_to(fd, file) && !(fcntl(found = fd, F_GETFL) & O_PATH))
                break;
        }
        closedir(directory);
    }
    if (found >= 0)
        last_found = found;
    errno = ENOENT;
    return found;
}

/* Whether the application has sealed its memfd against shrinking below `end`. Holes in it do no
 * harm, as no file system limits it, except that huge pages may run out. */
static bool is_sealed(struct identity file, uint64_t end)
{
    if (last_missed == file.inode)
        return false;
    int fd = find_descriptor(file);
    if (fd < 0 && errno == ENOENT)
        last_missed = file.inode;
    int seals = fd < 0 ? -1 : fcntl(fd, F_GET_SEALS);
    struct stat about;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || tow_fd_peek(fd, &about) != 0 ||
        !is_the_file(&about, file) || (uint64_t)about.st_size < end)
        return false;
    struct statfs system;
    return about.st_blocks * 512 >= about.st_size ||
           (fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC && !tow_memory_is_strict());
}

bool tow_huge_pages_present(uint64_t start, uint64_t end)
{
    unsigned char present = 1;
    for (uint64_t at = start - start % TOW_HUGE_PAGE; (present & 1) && at < end;
         at += TOW_HUGE_PAGE) {
        if (mincore(tow_pointer(at), 1, &present) != 0)
            return false;
    }
    return present & 1;
}

bool tow_mapping_is_fragile(const struct tow_mapping *mapping, uint64_t start, uint64_t end)
{
    struct identity file = {mapping->device, mapping->inode};
    switch (mapping->backing) {
    case TOW_BACKED_BY_MEMORY:
        return false;
    case TOW_BACKED_BY_HUGE_PAGES:
        return !tow_huge_pages_present(start, end);
    case TOW_BACKED_BY_MEMFD:
        return !tow_memfd_is_ours(file.device, file.inode, NULL) &&
               !is_sealed(file, mapping->offset + (end - mapping->start));
    case TOW_BACKED_BY_FILE:
    case TOW_BACKED_BY_UNKNOWN:
        break;
    }
    return true;
}

/* This and the other open_*() give a descriptor of the file, or -1 and errno. */
static int open_checked(const char *path, struct identity file)
{
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0 || leads_to(fd, file))
        return fd;
    tow_close(&fd);
    errno = ENOENT;
    return -1;
}

/* Opens `path` only after checking that it is the file, since a path may lead to an automount. */
static int open_if_the_file(const char *path, struct identity file)
{
    struct stat about;
    if (stat(path, &about) == 0 && is_the_file(&about, file))
        return open_checked(path, file);
    errno = ENOENT;
    return -1;
}

static bool is_short(int error)
{
    return tow_status_of_errno(error) == TOW_ERR_NO_MEMORY;
}

static int open_by_mapping(uint64_t address, struct identity file)
{
    struct tow_mapping mapping;
    char path[PATH_MAX];
    tow_status status = tow_maps_find_file(address, &mapping, path);
    if (status != TOW_OK) {
        errno = status == TOW_ERR_NO_MEMORY ? ENOMEM : ENOENT;
        return -1;
    }
    int fd = open_if_the_file(path, file);
    if (fd >= 0 || is_short(errno))
        return fd;
    /* This finds even a deleted file, but takes privileges. */
    snprintf(path, sizeof(path), "/proc/self/map_files/%lx-%lx", mapping.start, mapping.end);
    return open_if_the_file(path, file);
}

/* `found` is one of the application's, or -1 and errno. */
static int open_by_descriptor(int found, struct identity file)
{
    char path[32];
    if (found < 0)
        return -1;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", found);
    return open_checked(path, file);
}

/* Tries what the last lookup of a mapping found, since a file is usually opened just after that. */
static int open_by_hints(struct identity file)
{
    const char *path = tow_maps_recent_path();
    if (!strstr(path, " (deleted)"))
        return open_if_the_file(path, file);
    errno = ENOENT;
    bool has_no_descriptor = strstr(path, "/dev/zero") == path; /* as with MAP_ANONYMOUS */
    return has_no_descriptor ? -1 : open_by_descriptor(find_near_last(file), file);
}

tow_status tow_host_open_shared(uint64_t address, const struct tow_facts *facts, int *fd)
{
    struct identity file = {facts->file_device, facts->file_inode};
    if (tow_memfd_is_ours(file.device, file.inode, NULL))
        return tow_memfd_lend(facts, fd);
    *fd = open_by_hints(file);
    if (*fd < 0 && !is_short(errno))
        *fd = open_by_mapping(address + facts->head, file);
    if (*fd < 0 && !is_short(errno))
        *fd = open_by_descriptor(find_descriptor(file), file);
    if (*fd < 0 && is_short(errno))
        return tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot open its file");
    if (*fd < 0)
        return tow_fail(TOW_ERR_NOT_FOUND, "its file has neither a name nor an open descriptor");
    struct statfs system;
    if (fstatfs(*fd, &system) == 0 &&
        (system.f_type == TMPFS_MAGIC || system.f_type == HUGETLBFS_MAGIC))
        return TOW_OK;
    tow_close(fd);
    return tow_fail(TOW_ERR_UNSUPPORTED, "its file is on neither tmpfs nor hugetlbfs");
}

bool tow_host_holds_file(const struct tow_facts *facts)
{
    bool reachable = false;
    return tow_memfd_is_ours(facts->file_device, facts->file_inode, &reachable) && reachable;
}
