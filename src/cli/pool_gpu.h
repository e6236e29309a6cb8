/* A pool's twin on GPU 0, which is checked through the pool's own memory. */
#pragma once

#include "cli/pool.h"

/* Makes the twin and registers it. Close the domain, which frees it, after the agent. */
tow_status pool_gpu_create(struct pool *pool, tow_domain *domain, tow_agent *agent);

/* As pool_check_and_restore(). */
bool pool_gpu_check_and_restore(const struct pool *pool, const struct picks *picks);

/* One cuMemcpyAsync for each picked block, from one twin to the other, then a wait. */
tow_status pool_gpu_copy(const struct pool *to, const struct pool *from, const struct picks *picks);
