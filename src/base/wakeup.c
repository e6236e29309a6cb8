#include "base/wakeup.h"

#include "base/error.h"
#include "base/os.h"

#include <sys/eventfd.h>

tow_status tow_wakeup_init(struct tow_wakeup *wakeup)
{
    wakeup->fd = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wakeup->fd < 0)
        return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot create an eventfd");
    return TOW_OK;
}

void tow_wakeup_raise(struct tow_wakeup *wakeup)
{
    if (wakeup->sleepers) {
        wakeup->changes++;
        tow_futex_wake_all(&wakeup->changes);
    }
    if (wakeup->armed && atomic_exchange(&wakeup->armed, false))
        eventfd_write(wakeup->fd, 1);
}

void tow_wakeup_clear_fd(struct tow_wakeup *wakeup)
{
    eventfd_t ignored;
    eventfd_read(wakeup->fd, &ignored);
    wakeup->armed = true;
}

bool tow_wakeup_wait(struct tow_wakeup *wakeup, bool (*ready)(void *), void *arg, uint64_t deadline)
{
    bool is_ready;
    wakeup->sleepers++;
    for (;;) {
        unsigned seen = wakeup->changes;
        is_ready = ready(arg);
        if (is_ready || tow_now() >= deadline)
            break;
        tow_futex_wait(&wakeup->changes, seen, deadline);
    }
    wakeup->sleepers--;
    return is_ready;
}

void tow_wakeup_nap(struct tow_wakeup *wakeup, bool (*ready)(void *), void *arg, uint64_t deadline)
{
    wakeup->sleepers++;
    unsigned seen = wakeup->changes;
    if (!ready(arg))
        tow_futex_wait(&wakeup->changes, seen, deadline);
    wakeup->sleepers--;
}
