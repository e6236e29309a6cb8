#include "devices/host/memfds.h"

#include "base/os.h"

#include <fcntl.h>
#include <sys/stat.h>

static struct tow_ranges files;
TOW_FORK_LOCK(files, 102) /* adoption takes it while it holds its own */

tow_status tow_memfd_open(const char *name, uint64_t size, unsigned flags, struct tow_memfd **out)
{
    int fd = -1;
    tow_status status = tow_memfd_create(name, size, flags, &fd);
    if (status != TOW_OK)
        return status;
    struct stat about;
    struct tow_memfd *file = fstat(fd, &about) == 0 ? malloc(sizeof(*file)) : NULL;
    if (!file) {
        tow_close(&fd);
        return tow_fail_memory();
    }
    *file = (struct tow_memfd){{about.st_dev, about.st_ino, about.st_ino + 1}, fd};
    lock_files();
    tow_ranges_insert(&files, &file->key);
    unlock_files();
    *out = file;
    return TOW_OK;
}

void tow_memfd_give_up(struct tow_memfd *file)
{
    lock_files();
    int fd = file->fd;
    file->fd = -1;
    unlock_files();
    tow_close(&fd);
}

void tow_memfd_close(struct tow_memfd *file)
{
    if (!file)
        return;
    lock_files();
    tow_ranges_remove(&files, &file->key);
    unlock_files();
    tow_close(&file->fd);
    free(file);
}

static struct tow_memfd *find(uint64_t device, uint64_t inode)
{
    struct tow_range *key = tow_ranges_first_covering(&files, device, inode, inode + 1);
    return key ? TOW_CONTAINER(key, struct tow_memfd, key) : NULL;
}

bool tow_memfd_is_ours(uint64_t device, uint64_t inode, bool *reachable)
{
    lock_files();
    const struct tow_memfd *file = find(device, inode);
    if (file && reachable)
        *reachable = file->fd >= 0;
    unlock_files();
    return file;
}

static tow_status copy_descriptor(int held, bool writable, int *fd)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", held);
    *fd = writable ? fcntl(held, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (*fd >= 0)
        return TOW_OK;
    int error = errno == EINVAL ? EMFILE : errno; /* the answer to a limit of 0 */
    return tow_fail_errno(tow_status_of_errno(error), error, "cannot open its file");
}

tow_status tow_memfd_lend(const struct tow_facts *facts, int *fd)
{
    lock_files();
    const struct tow_memfd *file = find(facts->file_device, facts->file_inode);
    tow_status status = file && file->fd >= 0
                            ? copy_descriptor(file->fd, facts->writable, fd)
                            : tow_fail(TOW_ERR_NOT_FOUND, "its file has no descriptor");
    unlock_files();
    return status;
}

/* Punching a hole sets the file's time of modification, and so does the first write to a page. That
 * clock is coarse, so each look puts the time back to 0. */
uint64_t tow_memfd_edition(const struct tow_facts *facts)
{
    static const struct timespec epoch[2];
    struct stat about;
    lock_files();
    struct tow_memfd *file = find(facts->file_device, facts->file_inode);
    bool known =
        file && fstat(file->fd, &about) == 0 && (!about.st_mtime || futimens(file->fd, epoch) == 0);
    uint64_t edition = known ? (file->edition += about.st_mtime != 0) : 0;
    unlock_files();
    return edition;
}
