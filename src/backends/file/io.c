#include "backends/file/io.h"

#include "backends/file/bounce.h"
#include "backends/file/fresh.h"
#include "base/copy.h"

#include <fcntl.h>
#include <unistd.h>

static uint64_t unit_of(const struct tow_io *io)
{
    return io->writes ? io->file->write_unit : io->file->read_unit;
}

/* Copies the vectors of the next `size` bytes, and returns how many there are. */
static unsigned prefix(const struct tow_io *io, uint64_t size, struct iovec *vectors)
{
    unsigned count = 0;
    for (; size; count++) {
        vectors[count] = io->next[count];
        vectors[count].iov_len = tow_min(size, vectors[count].iov_len);
        size -= vectors[count].iov_len;
    }
    return count;
}

static bool memory_aligned(const struct tow_file *file, const struct iovec *vectors, unsigned count)
{
    uint64_t bits = 0;
    for (unsigned i = 0; i < count; i++)
        bits |= (uintptr_t)vectors[i].iov_base | vectors[i].iov_len;
    return bits % file->memory_unit == 0;
}

bool tow_io_aligned(const struct tow_io *io)
{
    return (io->offset | io->size) % unit_of(io) == 0 &&
           memory_aligned(io->file, io->next, io->count);
}

void tow_io_advance(struct tow_io *io, uint64_t size)
{
    io->offset += size;
    io->size -= size;
    for (; io->count && size >= io->next->iov_len; io->next++, io->count--)
        size -= io->next->iov_len;
    if (size) {
        io->next->iov_base = (char *)io->next->iov_base + size;
        io->next->iov_len -= size;
    }
}

static void populate(const struct tow_io *io)
{
    for (unsigned i = 0; i < io->count; i++)
        tow_fresh_populate(io->next[i].iov_base, io->next[i].iov_len);
}

void tow_io_try(struct tow_io *io)
{
    populate(io);
    ssize_t got = preadv2(io->file->fd, io->next, (int)io->count, (off_t)io->offset, RWF_NOWAIT);
    if (got > 0)
        tow_io_advance(io, (uint64_t)got);
    else if (got < 0 && (errno == EOPNOTSUPP || errno == ENOSYS))
        io->file->reads_block = true;
}

/* Reads or writes at the I/O's offset. Returns the bytes moved, or -1 with errno set. */
static ssize_t move(const struct tow_io *io, int fd, const struct iovec *vectors, unsigned count)
{
    return (io->writes ? pwritev : preadv)(fd, vectors, (int)count, (off_t)io->offset);
}

/* Writes part of a unit through the page cache, and returns as move() does. As with O_DIRECT, the
 * bytes are on the device when it returns, and no page stays cached. */
static ssize_t write_cached(const struct tow_io *io, int fd, uint64_t size)
{
    struct iovec vectors[TOW_IO_VECTORS];
    ssize_t put = move(io, fd, vectors, prefix(io, size, vectors));
    off_t unit = io->file->write_unit, start = (off_t)io->offset / unit * unit;
    if (put > 0 &&
        (errno = tow_file_flush(io->file, (uint64_t)start, (uint64_t)unit, io->op->stamp)))
        return -1;
    if (put > 0)
        posix_fadvise(fd, start, unit, POSIX_FADV_DONTNEED);
    return put;
}

/* Copies between the I/O's memory and `buffer`. Fails with errno set. */
static bool shuttle(const struct tow_io *io, char *buffer, uint64_t size)
{
    struct tow_move moves[TOW_IO_VECTORS];
    size_t count = 0;
    bool streaming = !io->writes && size > TOW_BOUNCE_LARGE;
    for (const struct iovec *vector = io->next; size; vector++) {
        uint64_t length = tow_min(size, vector->iov_len);
        moves[count++] = io->writes ? (struct tow_move){buffer, vector->iov_base, length}
                                    : (struct tow_move){vector->iov_base, buffer, length};
        buffer += length;
        size -= length;
    }
    tow_status status = tow_copy_safely(moves, count, streaming, io->fragile);
    errno = status == TOW_ERR_IO ? EFAULT : ENOMEM;
    return status == TOW_OK;
}

/* Moves `size` bytes through an aligned buffer, and returns as move() does. A write must be of
 * whole units; a read is widened to whole units. */
static ssize_t bounce(const struct tow_io *io, uint64_t size)
{
    uint64_t unit = unit_of(io), skip = io->offset % unit;
    uint64_t span = (skip + size + unit - 1) / unit * unit;
    char *buffer = tow_bounce_buffer(span, io->file->memory_unit);
    if (!buffer)
        return -1;
    ssize_t moved;
    if (io->writes) {
        moved =
            shuttle(io, buffer, size) ? pwrite(io->file->fd, buffer, span, (off_t)io->offset) : -1;
    } else if ((moved = pread(io->file->fd, buffer, span, (off_t)(io->offset - skip))) >= 0) {
        moved = (ssize_t)tow_min(size, tow_max((uint64_t)moved, skip) - skip);
        populate(io);
        moved = shuttle(io, buffer + skip, (uint64_t)moved) ? moved : -1;
    }
    return moved;
}

/* Moves the next part of the I/O: an unaligned head, the whole units, or an unaligned tail. A read
 * whose middle is unaligned in memory takes its head and tail along, in one trip to the device.
 * `*moved` is as from move(). */
static tow_status step(struct tow_io *io, ssize_t *moved)
{
    uint64_t unit = unit_of(io), head = tow_min(io->size, (unit - io->offset % unit) % unit);
    uint64_t size = head ? head : io->size < unit ? io->size : io->size / unit * unit;
    struct iovec vectors[TOW_IO_VECTORS];
    unsigned count = prefix(io, size, vectors);
    bool whole = !head && size >= unit;
    bool in_step = ((uintptr_t)io->next->iov_base - io->offset) % io->file->memory_unit == 0;
    if (whole && memory_aligned(io->file, vectors, count)) {
        *moved = move(io, io->file->fd, vectors, count);
    } else if (!io->writes) {
        *moved = bounce(io, head && in_step && io->size > 64 * TOW_KIB ? head : io->size);
    } else if (whole) {
        *moved = bounce(io, size);
    } else {
        int fd;
        tow_status status = tow_file_cached_fd(io->file, &fd);
        if (status != TOW_OK)
            return status;
        *moved = write_cached(io, fd, size);
    }
    return TOW_OK;
}

static tow_status fail(const struct tow_io *io, int error)
{
    const char *path = io->file->path;
    if (!error && !io->writes)
        return tow_fail(TOW_ERR_IO, "cannot read %s at offset %lu, which is past its end", path,
                        io->offset);
    if (error == EFAULT)
        return tow_fail(TOW_ERR_IO, "cannot %s %s at offset %lu: " TOW_UNBACKED,
                        io->writes ? "write" : "read", path, io->offset);
    if (error == EBADF && !io->writes && (io->file->flags & O_ACCMODE) == O_WRONLY)
        return tow_fail(TOW_ERR_DENIED, "%s is open for writing only", path);
    return tow_fail_errno(error == ENOMEM ? TOW_ERR_NO_MEMORY : TOW_ERR_IO, error ? error : ENOSPC,
                          "cannot %s %s at offset %lu", io->writes ? "write" : "read", path,
                          io->offset);
}

tow_status tow_io_run(struct tow_io *io)
{
    if (io->syncs)
        return tow_file_sync(io->file, io->op->stamp);
    while (io->size) {
        ssize_t moved = 0;
        tow_status status = step(io, &moved);
        if (status != TOW_OK)
            return status;
        if (moved > 0)
            tow_io_advance(io, (uint64_t)moved);
        else if (moved == 0 || errno != EINTR)
            return fail(io, moved ? errno : 0);
    }
    return TOW_OK;
}
