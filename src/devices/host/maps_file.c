#include "devices/host/maps_file.h"

#include "base/error.h"
#include "base/os.h"

#include <fcntl.h>
#include <unistd.h>

/* The descriptor plus one. The upper half is the count of forks, since a child's copy would
 * describe the parent. */
static _Atomic uint64_t kept;

/* The count of forks plus one while a thread holds the lock, and else 0. */
static atomic_uint reading;

int tow_maps_file_fd(void)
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

tow_status tow_maps_file_keep(void)
{
    uint64_t old = kept;
    if (tow_maps_file_fd() >= 0)
        return TOW_OK;
    int fd;
    tow_status status = open_file(&fd);
    uint64_t value = (uint64_t)tow_fork_count() << 32 | (uint32_t)(tow_close_on_fork(fd) + 1);
    if (status == TOW_OK && !atomic_compare_exchange_strong(&kept, &old, value))
        tow_close(&fd);
    return status;
}

/* A lock that was taken before a fork counts as free in the child. */
void tow_maps_file_lock(void)
{
    unsigned turn = tow_fork_count() + 1;
    for (unsigned rounds = 0; atomic_exchange(&reading, turn) == turn;)
        tow_backoff(&rounds);
}

void tow_maps_file_unlock(void)
{
    reading = 0;
}

/* If the last whole line is of a mapping above `address`, this drops what follows that line. */
static bool end_above(struct tow_writer *text, uint64_t address)
{
    const char *start = (const char *)text->data;
    const char *end = text->size ? memrchr(start, '\n', text->size) : NULL;
    const char *before = end ? memrchr(start, '\n', (size_t)(end - start)) : NULL;
    if (!before || strtoull(before + 1, NULL, 16) <= address)
        return false;
    text->size = (size_t)(end + 1 - start);
    return true;
}

static tow_status read_lines(int fd, uint64_t address, struct tow_writer *text)
{
    char chunk[4096];
    for (ssize_t got; !end_above(text, address) && (got = read(fd, chunk, sizeof(chunk)));) {
        if (got < 0 && errno != EINTR)
            return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot read /proc/self/maps");
        tow_put(text, chunk, got > 0 ? (size_t)got : 0);
    }
    return TOW_OK;
}

tow_status tow_maps_file_read(uint64_t address, struct tow_writer *text)
{
    int fd;
    tow_status status = open_file(&fd);
    if (status == TOW_OK) {
        status = read_lines(fd, address, text);
        tow_close(&fd);
    } else if (status == TOW_ERR_NO_MEMORY) {
        tow_maps_file_lock();
        lseek(tow_maps_file_fd(), 0, SEEK_SET);
        status = read_lines(tow_maps_file_fd(), address, text);
        tow_maps_file_unlock();
    }
    return status;
}
