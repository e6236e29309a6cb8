/* Work that no caller waits for: detached requests and queued notifications. It is counted, so that
 * it can finish before its agent or its process ends. */
#pragma once

#include "base/wakeup.h"

struct tow_unattended {
    atomic_uint count;
    atomic_bool winding_down;
    struct tow_wakeup *wakeup; /* raised when the count falls to 0 */
};

/* Counts one detached request that is running, or one peer with notifications queued. */
void tow_unattended_begin(struct tow_unattended *unattended);
void tow_unattended_end(struct tow_unattended *unattended);

/* Whether all the work ended before `deadline`. */
bool tow_unattended_wait(struct tow_unattended *unattended, uint64_t deadline);
