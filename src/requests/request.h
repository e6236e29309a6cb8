/* A request, as the files of this folder see it. */
#pragma once

#include "requests/prepared.h"
#include "towline/request.h"

struct tow_request {
    struct tow_ref ref; /* the handle's, and one while active */
    struct tow_requests *requests;
    struct tow_peer *peer;
    tow_prepared *local, *remote; /* `local` is NULL once it has ended and been released */
    struct tow_plan plan;
    uint32_t pairs;   /* as given; the plan has none if they are empty and lie in no region */
    uint32_t suiting; /* bits by route number: the routes that can carry it */
    bool direct;      /* it demands a route with no stop in host memory */
    bool defers;      /* its post leaves a failure to the next call */
    bool connects;    /* it is tow_peer_connect()'s, and is not counted */
    struct tow_job job;
    struct tow_meter meter;

    atomic_int status;        /* written under the peer's lock */
    _Atomic uint64_t post_ns; /* TOW_NEVER until the post returns */
    _Atomic uint64_t merged_blocks;
    atomic_uint idle_polls;

    /* Under the peer's lock, and fixed while active. */
    struct tow_writer notification;
    bool notifies;
    struct tow_stream_point after;
    void (*on_end)(void *arg, tow_status status); /* optional */
    void *on_end_arg;

    void (*ended)(void *arg); /* optional; set before it is detached */
    void *ended_arg;
    atomic_bool untold; /* it has failed, and no caller has been given the failure */

    /* Under the peer's lock. */
    struct tow_use *uses; /* see requests/users.h */
    bool detached;        /* it was detached while it was active */
    uint64_t deaths_seen; /* of both region tables, when its regions were last found alive */
    int route;
    uint32_t tried; /* bits by route number, since the post */
    int refused_by; /* the last route that passed it on, */
    char *refusal;  /* and why; may be NULL */
    uint64_t posted_at, ended_at, bytes_before;

    uint32_t indices[];
};

/* A test for tow_side_find(). */
static inline bool tow_region_is_dead(const struct tow_region *region, const void *unused)
{
    return region->dead;
}

/* The completion of each op that a request submits. */
void tow_request_op_done(struct tow_op *op);

/* Under the peer's lock. Fails with TOW_ERR_NO_ROUTE and each route's reason. */
tow_status tow_request_fail_routes(const tow_request *request);

/* The status as it stands, with the last error set if it is a failure. */
tow_status tow_request_result(tow_request *request);
