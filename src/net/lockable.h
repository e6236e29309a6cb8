/* The limit on locked memory. RDMA locks all the memory that it registers, a library's own queues
 * included. */
#pragma once

#include "base/error.h"

/* The bytes that `ulimit -l` lets this process lock, or UINT64_MAX. */
uint64_t tow_lockable_bytes(void);

/* Fails with that limit and how to lift it. */
tow_status tow_fail_lockable(void);

/* Fails with TOW_ERR_IO because a library has not registered a range, and names any such limit.
 * `cause` may be this thread's last error. */
tow_status tow_fail_to_register(const char *library, uint64_t address, uint64_t size,
                                const char *cause);
