/* The parts of `tow check` that make transfers, with the benchmark's initiator and target. The
 * other parts are in check/. Each needs an agent that starts; see check/survey.h. */
#pragma once

#include "cli/bench_initiator.h"
#include "cli/check/probe.h"

#define CHECK_POOL (32 * TOW_MIB)

/* The routes on an RDMA library, as words for tow_word_in(). */
#define RDMA_ROUTES "fabric ucx"

/* Timed and verified READs and WRITEs on one route. */
struct trial {
    struct finding finding; /* gets the route that was taken, and the best rates */
    uint64_t blocks;        /* in each request of the last round */
    bool has_wrong_bytes;
};

/* Starts `route` as initiator_start() does, and makes rounds of growing requests for about a second
 * at most. Wrong bytes are a failure too. */
tow_status trial_run(struct trial *trial, struct initiator *initiator, const char *route);

/* One more READ and WRITE. */
tow_status trial_round(struct trial *trial, struct initiator *initiator);

/* Reports a trial that has given `status`. Its finding has the verdict and advice for a failure. */
void trial_say(const struct trial *trial, tow_status status);

/* Concludes the probe, and stops its initiator. */
void trials_end(struct initiator *initiator);

/* Each route for host memory, between two processes, and the addresses of TOW_ADVERTISE. */
void check_host_routes(void);

/* The GPU, each route for its memory, and GPUDirect RDMA. It sets the survey's `has_gpu`. */
void check_gpu_routes(void);

/* Files, from host memory and by cuFile. NULL is the directory for temporary files. */
void check_files(const char *directory);

/* The path to the `tow check --serve` at `host`. */
void check_path(const char *host, const char *token);

/* Is that server, at `where` as for control_listen(). It returns only if it fails. */
tow_status check_serve(const char *where);
