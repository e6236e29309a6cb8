/* Holds up writes to some pages while they are copied and replaced, so that no write is lost. It
 * stands on userfaultfd's write protection, which the kernel or a seccomp filter may refuse. Writes
 * then go on as if nothing had been asked. */
#pragma once

#include "base/linux.h"
#include "base/util.h"

#include <signal.h>

struct tow_freeze {
    int fd;
    struct uffdio_range range;
    bool is_registered;
    sigset_t signals; /* the thread's mask from before */
};

/* From now on, a thread that writes to the range waits. The caller must not write to it. */
void tow_freeze_begin(struct tow_freeze *freeze, uint64_t start, uint64_t size);

/* Lets the waiting threads write to whatever is mapped there now. It keeps errno. */
void tow_freeze_end(struct tow_freeze *freeze);
