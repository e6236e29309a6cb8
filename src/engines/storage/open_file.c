#include "engines/storage/open_file.h"

#include "base/linux.h"
#include "base/os.h"
#include "engines/storage/retained.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define UNIT_MAX (64 * TOW_KIB)
#define FUSE_MAGIC 0x65735546 /* older kernels' headers lack it */

const char *tow_path_mode_parse(const char *text, int *flags)
{
    static const struct {
        const char *word;
        int flag;
    } options[] = {
        {",create", O_CREAT}, {",direct", O_DIRECT}, {",sync", O_SYNC}, {",noatime", O_NOATIME}};
    if (strncmp(text, "ro", 2) != 0 && strncmp(text, "rw", 2) != 0)
        return NULL;
    *flags = text[1] == 'o' ? O_RDONLY : O_RDWR;
    for (text += 2; *text == ',';) {
        size_t i = 0;
        while (i < TOW_COUNT(options) &&
               strncmp(text, options[i].word, strlen(options[i].word)) != 0)
            i++;
        if (i == TOW_COUNT(options))
            return NULL;
        *flags |= options[i].flag;
        text += strlen(options[i].word);
    }
    return text[0] == ':' && text[1] ? text + 1 : NULL;
}

static tow_status status_of(int error)
{
    return error == ENOENT                                       ? TOW_ERR_NOT_FOUND
           : error == EACCES || error == EPERM || error == EROFS ? TOW_ERR_DENIED
                                                                 : tow_status_of_errno(error);
}

static void symlink_of(int fd, char proc_path[32])
{
    snprintf(proc_path, 32, "/proc/self/fd/%d", fd);
}

static void path_of(int fd, char path[PATH_MAX])
{
    char proc_path[32];
    symlink_of(fd, proc_path);
    ssize_t size = readlink(proc_path, path, PATH_MAX - 1);
    if (size > 0)
        path[size] = '\0';
    else
        snprintf(path, PATH_MAX, "descriptor %d", fd);
}

/* A write that shares a page or a filesystem block with another write goes through the page cache,
 * where the kernel merges the two, even across processes. So O_DIRECT writes cover only whole pages
 * and blocks. */
static void find_units(struct tow_file *file, const struct stat *about)
{
    file->memory_unit = file->read_unit = file->write_unit = 1;
    if (!(file->flags & O_DIRECT))
        return;
    int sector = 4096;
    if (S_ISBLK(about->st_mode))
        ioctl(file->fd, BLKSSZGET, &sector);
    file->memory_unit = file->read_unit = (uint32_t)sector;
    union tow_statx more;
    if (statx(file->fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &more.all) == 0 &&
        (more.all.stx_mask & STATX_DIOALIGN) && more.dio.offset_align) {
        file->read_unit = more.dio.offset_align;
        /* Many kernels refuse a sector that a page boundary splits, whatever they report. */
        file->memory_unit = (uint32_t)tow_max(more.dio.memory_align, file->read_unit);
    }
    struct statfs filesystem;
    file->write_unit = (uint32_t)tow_max(file->read_unit, (uint64_t)getpagesize());
    bool is_known = fstatfs(file->fd, &filesystem) == 0;
    file->blocks_submitter = !is_known || filesystem.f_type == FUSE_MAGIC;
    if (is_known && (uint64_t)filesystem.f_bsize <= UNIT_MAX &&
        __builtin_popcountl((unsigned long)filesystem.f_bsize) == 1)
        file->write_unit = (uint32_t)tow_max(file->write_unit, (uint64_t)filesystem.f_bsize);
}

static uint32_t generation_of(int fd, const struct stat *about)
{
    unsigned long generation = 0;
    if (S_ISREG(about->st_mode))
        ioctl(fd, FS_IOC_GETVERSION, &generation);
    return (uint32_t)generation;
}

/* Syncs the file's name. A file that has no directory needs nothing. If the directory cannot be
 * opened, the whole filesystem is synced instead. */
static tow_status sync_entry(struct tow_file *file)
{
    char path[PATH_MAX];
    path_of(file->fd, path);
    int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = fd < 0 || fsync(fd) != 0 ? errno : 0;
    if (error == EACCES || tow_lacks_descriptors(error))
        error = syncfs(file->fd) == 0 ? 0 : errno;
    tow_close(&fd);
    if (error && error != ENOENT && error != EINVAL)
        return tow_fail_errno(TOW_ERR_IO, error, "cannot sync the directory of %s", file->path);
    file->entry_unsynced = false;
    return TOW_OK;
}

static tow_status examine(struct tow_file *file, struct tow_facts *facts)
{
    struct stat about;
    if (fstat(file->fd, &about) != 0)
        return tow_fail_errno(TOW_ERR_IO, errno, "cannot examine %s", file->path);
    if (!S_ISREG(about.st_mode) && !S_ISBLK(about.st_mode))
        return tow_fail(TOW_ERR_INVALID, "%s is neither a file nor a block device", file->path);
    if (file->flags & O_PATH)
        return tow_fail(TOW_ERR_INVALID, "%s was opened with O_PATH", file->path);
    if (file->flags & O_APPEND)
        return tow_fail(TOW_ERR_INVALID, "%s was opened with O_APPEND, which ignores offsets",
                        file->path);
    facts->uncached = file->flags & O_DIRECT;
    facts->writable = (file->flags & O_ACCMODE) != O_RDONLY;
    facts->file_device = file->device = about.st_dev;
    facts->file_inode = file->inode = about.st_ino;
    file->volume = S_ISBLK(about.st_mode) ? about.st_rdev : about.st_dev;
    file->generation = file->owned ? 0 : generation_of(file->fd, &about);
    /* Keeps the region from counting as a repeat of one whose file had the same inode number
     * earlier, or was opened with other flags. */
    facts->file_offset = (uint64_t)file->generation << 32 | (uint32_t)file->flags;
    file->entry_unsynced = S_ISREG(about.st_mode);
    find_units(file, &about);
    if (!file->owned)
        tow_retained_reuse(file);
    return (file->flags & O_CREAT) && (file->flags & O_DSYNC) ? sync_entry(file) : TOW_OK;
}

static bool reuse_retained(struct tow_file *file)
{
    struct stat about;
    int rights = (file->flags & O_ACCMODE) == O_RDONLY ? R_OK : R_OK | W_OK;
    if (tow_retained_is_empty() || stat(file->path, &about) != 0 ||
        faccessat(AT_FDCWD, file->path, rights, AT_EACCESS) != 0)
        return false;
    file->device = about.st_dev;
    file->inode = about.st_ino;
    return tow_retained_reuse(file);
}

/* O_NONBLOCK keeps a FIFO from hanging the call. */
static tow_status open_path(struct tow_file *file)
{
    const char *path = file->path;
    int flags = file->flags | O_CLOEXEC | O_NOCTTY;
    if (reuse_retained(file))
        return TOW_OK;
    file->fd = open(path, flags | O_NONBLOCK, 0644);
    if (file->fd < 0 && errno == EMFILE && !tow_retained_is_empty()) {
        tow_retained_sweep();
        file->fd = open(path, flags | O_NONBLOCK, 0644);
    }
    if (file->fd < 0 && errno == EWOULDBLOCK) /* a lease is being broken */
        file->fd = open(path, flags, 0644);
    if (file->fd < 0 && errno == EINVAL && (flags & O_DIRECT))
        return tow_fail(TOW_ERR_UNSUPPORTED, "%s cannot be opened with O_DIRECT", path);
    if (file->fd < 0)
        return tow_fail_errno(status_of(errno), errno, "cannot open %s", path);
    fcntl(file->fd, F_SETFL, file->flags);
    return TOW_OK;
}

tow_status tow_file_open(struct tow_region *region, const char *description, struct tow_file **out)
{
    int flags, fd = (int)tow_min(region->device, INT_MAX);
    char found[PATH_MAX];
    const char *path = tow_path_mode_parse(description, &flags);
    bool owned = path;
    if (owned) {
        if (!(region->name = strdup(description)))
            return tow_fail_memory();
    } else if ((flags = fcntl(fd, F_GETFL)) < 0) {
        return tow_fail(TOW_ERR_INVALID,
                        "%lu is no open descriptor, and \"%s\" is no path mode such as "
                        "\"rw,create:/data/cache\"",
                        region->device, description);
    } else {
        path_of(fd, found);
        path = found;
    }
    struct tow_file *file = malloc(sizeof(*file) + strlen(path) + 1);
    if (!file)
        return tow_fail_memory();
    *file = (struct tow_file){.fd = fd, .flags = flags, .owned = owned, .cached_fd = -1};
    memcpy(file->path, path, strlen(path) + 1);
    tow_status status = owned ? open_path(file) : TOW_OK;
    if (status != TOW_OK) {
        free(file);
        return status;
    }
    tow_rwlock_init(&file->flushes);
    pthread_mutex_init(&file->reopening, NULL);
    *out = file;
    return examine(file, &region->facts);
}

tow_status tow_file_check_room(const struct tow_file *file)
{
    int next = open("/", O_PATH | O_CLOEXEC);
    bool is_short = next < 0 ? tow_lacks_descriptors(errno) : tow_fd_is_reserved(next);
    tow_close(&next);
    if (!is_short)
        return TOW_OK;
    return tow_fail(
        TOW_ERR_NO_MEMORY,
        "the process has too few file descriptors left to open %s again (see ulimit -n)",
        file->path);
}

/* While the file is held open, no other file can have its inode number. */
bool tow_file_is_abandoned(const struct tow_file *file)
{
    if (file->owned || (file->cached_fd < 0 && !file->guest))
        return false;
    struct statx about;
    if (statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &about) != 0)
        return fcntl(file->fd, F_GETFD) < 0;
    return about.stx_ino != file->inode ||
           makedev(about.stx_dev_major, about.stx_dev_minor) != file->device;
}

/* Fills in only the device, the inode and the type. fstat() would ask a file server, or write the
 * file's pages out first, on a thread that other files need. */
static int peek_identity(int fd, struct stat *about)
{
    struct statx known;
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_TYPE, &known) != 0)
        return tow_fd_peek(fd, about);
    about->st_dev = makedev(known.stx_dev_major, known.stx_dev_minor);
    about->st_ino = known.stx_ino;
    about->st_mode = known.stx_mode;
    return 0;
}

static tow_status check_identity(const struct tow_file *file, int fd)
{
    struct stat about;
    if (peek_identity(fd, &about) != 0)
        return tow_fail_errno(TOW_ERR_IO, errno, "descriptor %d of %s %s", file->fd, file->path,
                              errno == EBADF ? "has been closed" : "cannot be examined");
    if (about.st_dev != file->device || about.st_ino != file->inode ||
        (file->generation && generation_of(fd, &about) != file->generation))
        return tow_fail(TOW_ERR_IO, "descriptor %d of %s has been closed, and is another file now",
                        file->fd, file->path);
    return TOW_OK;
}

tow_status tow_file_check(struct tow_file *file, uint64_t began)
{
    if (file->owned || tow_peek(&file->checked_at) >= began)
        return TOW_OK;
    tow_status status = check_identity(file, file->fd);
    if (status == TOW_OK &&
        ((fcntl(file->fd, F_GETFL) ^ file->flags) & (O_APPEND | O_DIRECT | O_SYNC)))
        status =
            tow_fail(TOW_ERR_IO, "descriptor %d of %s has other flags by now; register it again",
                     file->fd, file->path);
    if (status == TOW_OK)
        tow_poke(&file->checked_at, began);
    return status;
}

/* Opens `cached_fd` through /proc, or else by the file's name, which may have been reused. */
static tow_status reopen_cached(struct tow_file *file)
{
    char proc_path[32];
    struct stat about;
    symlink_of(file->fd, proc_path);
    const char *path =
        stat(proc_path, &about) == 0 || stat(file->path, &about) != 0 ? proc_path : file->path;
    if (path != proc_path && (about.st_dev != file->device || about.st_ino != file->inode))
        return tow_fail(TOW_ERR_IO, "%s has been replaced", file->path);
    tow_status status = tow_file_check_room(file);
    if (status != TOW_OK)
        return status;
    int fresh = open(path, (file->flags & (O_ACCMODE | O_SYNC)) | O_CLOEXEC);
    if (fresh < 0)
        return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot open %s again",
                              file->path);
    if ((status = check_identity(file, fresh)) == TOW_OK)
        file->cached_fd = fresh;
    else
        close(fresh);
    return status;
}

tow_status tow_file_cached_fd(struct tow_file *file, int *fd)
{
    if ((*fd = file->cached_fd) >= 0)
        return TOW_OK;
    pthread_mutex_lock(&file->reopening);
    tow_status status = file->cached_fd >= 0 ? TOW_OK : reopen_cached(file);
    pthread_mutex_unlock(&file->reopening);
    *fd = file->cached_fd;
    if (status != TOW_OK)
        tow_set_error("an unaligned write needs a second descriptor: %s", tow_last_error());
    return status;
}

/* Ends a sync or flush that gave `error`, and returns the errno to report. The kernel reports lost
 * pages to a single flush, which may be another op's. So this waits for the flushes that ran
 * alongside, and fails if any flush has failed since the op began. */
static int end_flush(struct tow_file *file, int error, uint64_t began)
{
    if (error)
        tow_raise_to(&file->lost_at, tow_now());
    pthread_rwlock_unlock(&file->flushes);
    pthread_rwlock_wrlock(&file->flushes);
    pthread_rwlock_unlock(&file->flushes);
    return error ? error : file->lost_at >= began ? EIO : 0;
}

tow_status tow_file_sync(struct tow_file *file, uint64_t began)
{
    pthread_rwlock_rdlock(&file->flushes);
    int error = end_flush(file, fdatasync(file->fd) == 0 ? 0 : errno, began);
    if (error)
        return tow_fail_errno(TOW_ERR_IO, error, "cannot sync %s", file->path);
    return file->entry_unsynced ? sync_entry(file) : TOW_OK;
}

int tow_file_flush(struct tow_file *file, uint64_t start, uint64_t size, uint64_t began)
{
    unsigned how = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    pthread_rwlock_rdlock(&file->flushes);
    int result = sync_file_range(file->cached_fd, (off_t)start, (off_t)size, how);
    return end_flush(file, result == 0 || errno == ENOSYS ? 0 : errno, began);
}
