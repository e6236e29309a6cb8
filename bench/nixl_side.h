/* What the two halves of bench_nixl_api share. */
#pragma once

#include <nixl_capi.h>

#include "base/util.h"
#include "cli/pool_file.h"
#include "gpu_pool.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    PARAMETERS_MAX = 4
};

struct options {
    uint64_t delay_us, pool_size;
    enum gpu_kind gpu; /* the pools that are registered are twins on the GPU */
    bool spin;         /* no progress thread; each process is pinned and polls */
    bool pinned;       /* each process, with all its threads, keeps to one core */
    bool far;          /* the target is in another network namespace */
    bool shared;       /* the pools are shared mappings */
    bool sealed;       /* and cannot shrink */
    const char *pool;  /* a file that holds the initiator's pool */

    const char *path; /* the target is this file */
    bool direct;
    struct {
        const char *key, *value;
    } parameters[PARAMETERS_MAX]; /* of the backend */
    size_t parameter_count;
};

struct side {
    const struct options *options;
    nixl_capi_agent_t agent;
    struct pool pool;
    struct pool_file file;
    int channel; /* -1 if the target is the file */
    uint64_t remote_base;
    clockid_t remote_clock;
};

static inline void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "bench_nixl_api: cannot %s\n", what);
        exit(1);
    }
}

#define MUST(call) require((call) == NIXL_CAPI_SUCCESS, #call)

/* With its backend. */
nixl_capi_agent_t make_agent(const char *name, const struct options *options);

/* The nanoseconds of work that moves no bytes, on `count` blocks. nixl_calls.c names the kinds. For
 * "metadata-size" it is a number of bytes. */
uint64_t time_calls(const struct side *side, const char *kind, uint64_t count, uint64_t seed);
