/* Counts a worker's endpoints, including those that UCX made by itself for whoever connected.
 *
 * UCP has no call for that. But it keeps its counters in a tree of virtual files, which it fills
 * whether or not the tree is mounted. */
#ifndef TOW_BACKENDS_UCX_CENSUS_H
#define TOW_BACKENDS_UCX_CENSUS_H

#include "backends/ucx/worker.h"

/* Under the worker's lock. UINT64_MAX if this UCX does not tell. */
uint64_t tow_ucx_count_endpoints(const struct tow_ucx_worker *worker);

#endif
