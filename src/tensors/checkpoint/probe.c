#include "tensors/checkpoint/probe.h"

#include "base/os.h"

#include <fcntl.h>
#include <sys/uio.h>

enum {
    SAMPLES = 3
};

/* A miss may bring its page in, so the next load must not look at the same places. */
static uint64_t sample(const tow_rows *rows, size_t count, const uint32_t dice[3])
{
    const tow_rows *some = &rows[dice[0] % count];
    return some->offset + dice[1] % some->count * some->stride + dice[2] % some->length;
}

/* It tries reads that may not wait. mincore() and cachestat() tell nothing about a file that the
 * process may not write, as is usual for a model. The descriptor is its own, so that it can turn
 * readahead off. */
bool tow_probe_is_cold(const char *path, const tow_rows *rows, size_t count)
{
    uint32_t dice[SAMPLES][3];
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool can_tell = fd >= 0 && posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM) == 0 &&
                    tow_random(dice, sizeof(dice)) == TOW_OK;
    bool is_cold = false;
    for (size_t i = 0; can_tell && i < SAMPLES; i++) {
        char byte;
        off_t offset = (off_t)sample(rows, count, dice[i]);
        can_tell = preadv2(fd, &(struct iovec){&byte, 1}, 1, offset, RWF_NOWAIT) >= 0;
        is_cold = !can_tell && errno == EAGAIN;
    }
    tow_close(&fd);
    return is_cold;
}

bool tow_probe_has_descriptors(void)
{
    int next = open("/", O_PATH | O_CLOEXEC);
    bool has_some = next >= 0 && !tow_fd_is_reserved(next);
    tow_close(&next);
    return has_some;
}
