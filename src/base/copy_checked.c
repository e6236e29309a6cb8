/* Copies that the kernel makes. Where this process would get SIGBUS, the kernel gets EFAULT. */
#include "base/copy.h"

#include "base/error.h"
#include "base/os.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    BATCH = 256
};

/* The moves that are left, and how much of the first has been done. */
struct rest {
    const struct tow_move *moves;
    size_t count, done;
};

static void advance(struct rest *rest, size_t bytes)
{
    for (rest->done += bytes; rest->count && rest->done >= rest->moves->size; rest->count--)
        rest->done -= rest->moves++->size;
}

/* Returns the bytes moved, or -1 and errno. */
static ssize_t move_directly(const struct rest *rest)
{
    struct iovec to[BATCH], from[BATCH];
    size_t count = tow_min(rest->count, BATCH);
    for (size_t i = 0, skip = rest->done; i < count; i++, skip = 0) {
        const struct tow_move *move = &rest->moves[i];
        to[i] = (struct iovec){move->to + skip, move->size - skip};
        from[i] = (struct iovec){(char *)move->from + skip, move->size - skip};
    }
    if (count > 1) {
        tow_touch_pages(from, count);
        tow_touch_pages(to, count);
    }
    pid_t self = (pid_t)syscall(SYS_gettid); /* the main thread may have exited */
    ssize_t moved = process_vm_readv(self, to, count, from, count, 0);
    /* Each call pins the pages of one side, which a device's memory does not allow. */
    if (moved < 0 && errno == EFAULT)
        moved = process_vm_writev(self, from, count, to, count, 0);
    return moved;
}

static tow_status fail_at(const struct rest *rest)
{
    return tow_fail(TOW_ERR_IO, "cannot copy from %p to %p: " TOW_UNBACKED,
                    (const void *)(rest->moves->from + rest->done),
                    (void *)(rest->moves->to + rest->done));
}

/* For a seccomp filter that refuses the calls above. It copies everything twice. */
static tow_status move_through_pipe(struct rest *rest)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return tow_fail_errno(tow_status_of_errno(errno), errno,
                              "cannot make a pipe to copy a mapped file through");
    tow_status status = TOW_OK;
    while (status == TOW_OK && rest->count) {
        const struct tow_move *move = rest->moves;
        ssize_t moved = write(ends[1], move->from + rest->done, move->size - rest->done);
        if (moved > 0 && read(ends[0], move->to + rest->done, (size_t)moved) == moved)
            advance(rest, (size_t)moved);
        else
            status = moved < 0 && errno == ENOMEM ? tow_fail_memory() : fail_at(rest);
    }
    tow_close(&ends[0]);
    tow_close(&ends[1]);
    return status;
}

tow_status tow_copy_checked(const struct tow_move *moves, size_t count)
{
    struct rest rest = {moves, count};
    for (advance(&rest, 0); rest.count;) {
        ssize_t moved = move_directly(&rest);
        if (moved <= 0)
            return moved == 0 || errno == EFAULT ? fail_at(&rest) : move_through_pipe(&rest);
        advance(&rest, (size_t)moved);
    }
    return TOW_OK;
}

tow_status tow_copy_strided_checked(const struct tow_strided_move *rows)
{
    struct tow_move moves[256], row = rows->first;
    tow_status status = TOW_OK;
    for (size_t left = rows->count, count; status == TOW_OK && left; left -= count) {
        count = tow_min(left, TOW_COUNT(moves));
        for (size_t i = 0; i < count; i++, row.to += rows->to_stride, row.from += rows->from_stride)
            moves[i] = row;
        status = tow_copy_checked(moves, count);
    }
    return status;
}
