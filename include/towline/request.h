/* Requests. One pairs local with remote blocks and can be posted any number of times. */
#ifndef TOWLINE_REQUEST_H
#define TOWLINE_REQUEST_H

#include "towline/list.h"

typedef struct tow_request tow_request;

enum {
    TOW_REQUEST_NO_MERGE = 1 << 0, /* move adjacent blocks one by one */
    TOW_REQUEST_DURABLE = 1 << 1,  /* a WRITE to storage is done once it would survive a crash */
    /* For tow_request_create(): prepare the local list as tow_prepare_unregistered() does. */
    TOW_REQUEST_UNREGISTERED = 1 << 2,
    /* GPU memory goes to or from a file by the route "cufile", or the request fails. It changes
     * nothing for host memory. cuFile's compatibility mode still passes; see docs/cufile.md. */
    TOW_REQUEST_DIRECT = 1 << 3,
    /* A post fails only if it is refused. If the transfer starts and has failed by the time that
     * the post returns, the post says TOW_PENDING, and a status call or wait gives the failure. */
    TOW_REQUEST_DEFER_FAILURE = 1 << 4,
};

/* Pairs two lists block by block; paired blocks have equal lengths. A NULL `peer` is the agent
 * itself. Where the destinations of a request overlap each other or its sources, their contents
 * are unspecified. */
TOW_API tow_status tow_request_create(tow_agent *agent, tow_direction direction,
                                      const tow_list *local, const char *peer,
                                      const tow_list *remote, unsigned flags,
                                      tow_request **request);

/* Pairs block local_indices[i] of `local` with block remote_indices[i] of `remote`. The indices
 * are copied; NULL stands for 0 to count - 1. */
TOW_API tow_status tow_request_select(tow_direction direction, tow_prepared *local,
                                      const uint32_t *local_indices, tow_prepared *remote,
                                      const uint32_t *remote_indices, size_t count, unsigned flags,
                                      tow_request **request);

/* Sets the notification that each later post delivers after its data; NULL removes it. The bytes
 * are copied. TOW_ERR_ACTIVE while the request runs. */
TOW_API tow_status tow_request_set_notification(tow_request *request, const void *data,
                                                size_t size);

/* Sets the priority of later posts. TOW_ERR_ACTIVE while the request runs. A request of up to 64
 * KiB counts as small. */
TOW_API tow_status tow_request_set_priority(tow_request *request, tow_priority priority);

/* Has `ended` called with the outcome of each later post that is not refused; NULL removes it. That
 * may be on any thread, also inside the post, and it must not block. Nothing touches the request's
 * memory by then. TOW_ERR_ACTIVE while the request runs. */
TOW_API tow_status tow_request_on_end(tow_request *request,
                                      void (*ended)(void *arg, tow_status status), void *arg);

/* Starts the request without blocking and returns its status, which for a small request may
 * already be TOW_OK or its failure. TOW_ERR_ACTIVE leaves the running transfer alone. */
TOW_API tow_status tow_request_post(tow_request *request);

/* As tow_request_post(), but nothing moves until the work that is now on `stream` has ended. The
 * stream is a CUstream or a cudaStream_t, and is not held up. A default stream is that of the
 * blocks' GPU. The wait counts towards the timeout. */
TOW_API tow_status tow_request_post_after(tow_request *request, void *stream);

/* TOW_OK once every byte is in place and the notification is delivered, TOW_PENDING before that,
 * or the failure. Does a small share of the pending work. After a failure the destination blocks
 * hold unspecified bytes, and nothing writes the local ones again.
 *
 * A thread that has done nothing for 200 microseconds but poll one request on the route "file" or
 * "s3" or "azure" sleeps as long in each further call, or until the agent has any news. */
TOW_API tow_status tow_request_status(tow_request *request);

/* Works and then sleeps until the request ends. TOW_PENDING if `timeout_ms` runs out first, in
 * which case the request goes on. */
TOW_API tow_status tow_request_wait(tow_request *request, int timeout_ms);

/* Waits until one of the requests has ended, sets `index` to it and returns its status. The
 * requests must belong to one agent. */
TOW_API tow_status tow_request_wait_any(tow_request *const *requests, size_t count, int timeout_ms,
                                        size_t *index);

/* Waits until all the requests, of one agent, have ended. If any has failed, it returns the first
 * failure and sets `index`, which may be NULL. */
TOW_API tow_status tow_request_wait_all(tow_request *const *requests, size_t count, int timeout_ms,
                                        size_t *index);

/* After a request has ended: the outcome of `count` of its pairs, from number `first`. Storage goes
 * on past a block that fails, and those that read TOW_OK are whole. After any other failure each
 * pair has the request's status. Returns TOW_PENDING while the request runs. */
TOW_API tow_status tow_request_results(tow_request *request, size_t first, size_t count,
                                       tow_status *results);

/* Ends a running request with TOW_ERR_CANCELED, unless it finishes first. Never waits for the peer,
 * only for reads and writes that a disk already has and for an object store to drop an upload.
 * On return nothing touches the local blocks. Bytes already sent may still land in remote blocks,
 * though not on top of a later request from this agent. */
TOW_API tow_status tow_request_cancel(tow_request *request);

/* Cancels a request that is about to be given up, and warns, once per process, if it was running.
 */
TOW_API void tow_request_stop(tow_request *request);

/* Stops the request and gives up the handle. */
TOW_API void tow_request_release(tow_request *request);

/* Gives up the handle but lets a running request finish. Its memory must outlive it. A failure that
 * no call has returned is logged. tow_agent_wind_down() and exit() wait while it makes progress. */
TOW_API void tow_request_detach(tow_request *request);

/* As tow_request_detach(), and returns whether the request was still running. If so, `ended` is
 * called once nothing touches its memory any more. That may be on any thread, and it must not
 * block. */
TOW_API bool tow_request_detach_then(tow_request *request, void (*ended)(void *arg), void *arg);

typedef struct tow_telemetry {
    size_t size;          /* set to sizeof(tow_telemetry) before the call */
    uint64_t start_ns;    /* CLOCK_MONOTONIC at the last post */
    uint64_t post_ns;     /* time inside that post */
    uint64_t transfer_ns; /* from the start of the post to the end of the request */
    uint64_t bytes;
    uint64_t blocks;        /* as given */
    uint64_t merged_blocks; /* after joining those that are adjacent on both sides */
} tow_telemetry;

/* Fills `telemetry` if the last post succeeded, and otherwise returns the request's status. */
TOW_API tow_status tow_request_telemetry(tow_request *request, tow_telemetry *telemetry);

typedef struct tow_progress {
    size_t size;          /* set to sizeof(tow_progress) before the call */
    uint64_t bytes;       /* in the request */
    uint64_t moved_bytes; /* so far. It falls back if a part has to be sent again */
    bool running;
    tow_phase phase;               /* that it is in, or ended in; never TOW_PHASE_PAGE_FAULTS */
    uint64_t spent_ns[TOW_PHASES]; /* by tow_phase. They add up to the time since the post */
} tow_progress;

/* Says how far the last post has come and where its time has gone, whether it is running, done or
 * has failed. Moved bytes promise nothing: only a request that is done has its bytes in place. */
TOW_API tow_status tow_request_progress(tow_request *request, tow_progress *progress);

/* How long a post should take on an idle route: `duration_ns`, give or take `margin_ns`. */
TOW_API tow_status tow_request_estimate(tow_request *request, uint64_t *duration_ns,
                                        uint64_t *margin_ns);

/* The route of the last post, or the one that the first would take. The string is static. */
TOW_API const char *tow_request_route(tow_request *request);

/* Describes route number `index` for this request. Every route but the one taken has a reason.
 * TOW_ERR_NOT_FOUND past the last one. */
TOW_API tow_status tow_request_explain(tow_request *request, size_t index, tow_route_info *info);

/* Describes link number `index` among those to the request's peer, on all routes. TOW_ERR_NOT_FOUND
 * past the last one. Links are found once the peer has had a request; a peer in this network
 * namespace has none. */
TOW_API tow_status tow_request_link(tow_request *request, size_t index, tow_link_info *info);

#endif
