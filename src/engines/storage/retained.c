#include "engines/storage/retained.h"

#include "base/log.h"

#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* Retained files that each close tries again. At more than one, their number dwindles. */
    LOOKS_PER_CLOSE = 2,
    /* From this many retained files on, /proc is searched if another's lock may hide ours. */
    DOUBTS_MAX = 32
};

/* The retained files. They belong to the whole process, as fcntl() locks do. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TOW_CHAIN(by_age);
static void *by_identity; /* a tree; it lacks a file for which memory ran out */
static atomic_size_t count;

static int compare_identities(const void *left, const void *right)
{
    const struct tow_file *a = left, *b = right;
    return tow_compare({a->device, b->device}, {a->inode, b->inode},
                       {(unsigned)a->flags & ~O_CREAT, (unsigned)b->flags & ~O_CREAT},
                       {a->owned, b->owned});
}

static int compare_files(const void *left, const void *right)
{
    int order = compare_identities(left, right);
    return order ? order : tow_compare({(uintptr_t)left, (uintptr_t)right});
}

/* Runs in a forked child, which inherits no locks and must not drop the parent's guests. */
static void forget_all(void)
{
    pthread_mutex_init(&lock, NULL);
    tow_chain_init(&by_age);
    by_identity = NULL;
    count = 0;
}

static void handle_forks(void)
{
    pthread_atfork(NULL, NULL, forget_all);
}

static void retain(struct tow_file *file)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_forks);
    pthread_mutex_lock(&lock);
    tow_chain_append(&by_age, &file->node);
    tsearch(file, &by_identity, compare_files);
    count++;
    pthread_mutex_unlock(&lock);
}

/* Takes out a retained file with the identity of `like`, or the oldest if `like` is NULL. Returns
 * NULL if there is no such file. */
static struct tow_file *take_out(const struct tow_file *like)
{
    if (!count)
        return NULL;
    pthread_mutex_lock(&lock);
    struct tow_file **found = like ? tfind(like, &by_identity, compare_identities) : NULL;
    struct tow_file *file = found ? *found : NULL;
    struct tow_chain *oldest = like ? NULL : tow_chain_pop(&by_age);
    if (oldest)
        file = TOW_CONTAINER(oldest, struct tow_file, node);
    if (file) {
        tow_chain_remove(&file->node);
        tdelete(file, &by_identity, compare_files);
        count--;
    }
    pthread_mutex_unlock(&lock);
    return file;
}

/* Whether the process has an fcntl() lock that it took through `fd`. True if it cannot tell. */
static bool has_locked_through(int fd)
{
    char line[256];
    snprintf(line, sizeof(line), "/proc/thread-self/fdinfo/%d", fd);
    FILE *info = fopen(line, "re");
    if (!info)
        return true;
    bool locked = false;
    while (!locked && fgets(line, sizeof(line), info))
        locked = strncmp(line, "lock:", 5) == 0 && strstr(line, " POSIX ");
    locked |= ferror(info) != 0;
    fclose(info);
    return locked;
}

/* Whether the process has a lock on the file of `fd`; true if it cannot tell. The descriptor that a
 * lock was taken through is still open, or the lock would have gone, so this asks every descriptor
 * of that file. */
static bool search_for_own_lock(int fd)
{
    struct stat file, about;
    DIR *directory = fstat(fd, &file) == 0 ? opendir("/proc/thread-self/fd") : NULL;
    if (!directory)
        return true;
    bool locked = false;
    for (struct dirent *entry; !locked && (entry = readdir(directory));) {
        int other = (int)strtol(entry->d_name, NULL, 10);
        locked = fstat(other, &about) == 0 && about.st_dev == file.st_dev &&
                 about.st_ino == file.st_ino && has_locked_through(other);
    }
    closedir(directory);
    return locked;
}

/* F_OFD_GETLK sees this process's locks too, but reports a single lock. So another owner's lock may
 * hide ours, unless it is a write lock on the whole file, which leaves room for no other. */
static bool may_be_locked(const struct tow_file *file)
{
    const struct tow_file_guest *guest = file->guest;
    int fd = file->owned            ? file->fd
             : file->cached_fd >= 0 ? file->cached_fd
             : guest                ? guest->fd
                                    : -1;
    struct flock found = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fd < 0)
        return false;
    if (fcntl(fd, F_OFD_GETLK, &found) != 0)
        return errno == ENOMEM || errno == EINTR;
    if (found.l_type == F_UNLCK)
        return false;
    if (found.l_pid == getpid())
        return true;
    bool may_hide_ours = found.l_type != F_WRLCK || found.l_start || found.l_len;
    return may_hide_ours && (count < DOUBTS_MAX || search_for_own_lock(fd));
}

/* Some filesystems, such as NFS, report only on close() that written bytes were lost. */
static void close_and_report(const struct tow_file *file, int fd)
{
    if (fd >= 0 && close(fd) != 0 && errno != EINTR)
        tow_log(TOW_LOG_ERROR, "closing %s failed, so bytes written to it may be lost: %s",
                file->path, strerror(errno));
}

static void close_or_retain(struct tow_file *file)
{
    if (may_be_locked(file)) {
        retain(file);
        return;
    }
    struct tow_file_guest *guest = file->guest;
    if (guest)
        guest->drop(guest);
    close_and_report(file, file->owned ? file->fd : -1);
    close_and_report(file, file->cached_fd);
    free(file);
}

static void look_at_oldest(size_t most)
{
    struct tow_file *file;
    for (size_t left = tow_min(most, count); left-- && (file = take_out(NULL));)
        close_or_retain(file);
}

void tow_file_close(struct tow_file *file)
{
    look_at_oldest(LOOKS_PER_CLOSE);
    close_or_retain(file);
}

void tow_retained_sweep(void)
{
    look_at_oldest(SIZE_MAX);
}

bool tow_retained_is_empty(void)
{
    return count == 0;
}

bool tow_retained_reuse(struct tow_file *file)
{
    struct tow_file *retained = take_out(file);
    if (!retained)
        return false;
    if (file->owned)
        file->fd = retained->fd;
    file->cached_fd = retained->cached_fd;
    file->guest = retained->guest;
    free(retained);
    return true;
}
