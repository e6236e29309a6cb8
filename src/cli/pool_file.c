#include "cli/pool_file.h"

#include "base/error.h"
#include "base/os.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

static tow_status move(int fd, tow_direction direction, char *bytes, uint64_t size, uint64_t offset)
{
    for (ssize_t moved; size; bytes += moved, size -= (size_t)moved, offset += (size_t)moved) {
        moved = direction == TOW_READ ? pread(fd, bytes, size, (off_t)offset)
                                      : pwrite(fd, bytes, size, (off_t)offset);
        if (moved <= 0)
            return tow_fail_errno(TOW_ERR_IO, moved ? errno : EIO, "cannot %s the file",
                                  direction == TOW_READ ? "read" : "write");
    }
    return TOW_OK;
}

tow_status pool_file_create(struct pool_file *file, const char *directory, uint64_t size,
                            bool direct)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/tow-bench-XXXXXX", directory);
    *file = (struct pool_file){.fd = mkostemp(path, O_CLOEXEC)};
    if (file->fd < 0)
        return tow_fail_errno(TOW_ERR_IO, errno, "cannot make a file in %s", directory);
    unlink(path);
    return pool_file_adopt(file, file->fd, size, direct);
}

tow_status pool_file_adopt(struct pool_file *file, int fd, uint64_t size, bool direct)
{
    *file = (struct pool_file){.fd = fd};
    if (direct && fcntl(file->fd, F_SETFL, O_DIRECT) != 0)
        return tow_fail(TOW_ERR_NO_ROUTE, "this filesystem has no O_DIRECT");
    tow_status status = pool_create(&file->image, size, TARGET, false);
    if (status == TOW_OK)
        status = move(file->fd, TOW_WRITE, file->image.bytes, size, 0);
    if (status == TOW_OK && fdatasync(file->fd) != 0)
        status = tow_fail_errno(TOW_ERR_IO, errno, "cannot sync the file");
    return status;
}

void pool_file_destroy(struct pool_file *file)
{
    tow_close(&file->fd);
    pool_destroy(&file->image);
}

tow_status pool_file_move(const struct pool_file *file, tow_direction direction,
                          const struct pool *pool, const struct picks *picks)
{
    tow_status status = TOW_OK;
    for (uint64_t i = 0; status == TOW_OK && i < picks->count; i++)
        status = move(file->fd, direction, pool->bytes + picks->of[pool->owner][i],
                      picks->block_size, picks->of[TARGET][i]);
    return status;
}

bool pool_file_check_and_restore(const struct pool_file *file, const struct picks *picks)
{
    bool right = pool_file_move(file, TOW_READ, &file->image, picks) == TOW_OK;
    right &= pool_check_and_restore(&file->image, picks);
    return pool_file_move(file, TOW_WRITE, &file->image, picks) == TOW_OK && right;
}
