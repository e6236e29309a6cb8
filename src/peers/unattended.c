#include "peers/unattended.h"

#include "schedule/exit_wait.h"

void tow_unattended_begin(struct tow_unattended *unattended)
{
    unattended->count++;
    tow_exit_hold();
}

void tow_unattended_end(struct tow_unattended *unattended)
{
    tow_exit_release();
    if (--unattended->count == 0)
        tow_wakeup_raise(unattended->wakeup);
}

static bool is_finished(void *arg)
{
    return !((struct tow_unattended *)arg)->count;
}

bool tow_unattended_wait(struct tow_unattended *unattended, uint64_t deadline)
{
    return tow_wakeup_wait(unattended->wakeup, is_finished, unattended, deadline);
}
