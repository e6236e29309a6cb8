/* A request's life: posted, moved by one route or the next, notified, ended. */
#include "requests/request.h"

#include "base/log.h"
#include "peers/outbox.h"
#include "peers/routing.h"
#include "requests/explain.h"
#include "requests/outcome.h"

/* A deregistration marks its regions dead, and then takes the lock of each peer that has requests.
 * This runs under that lock. So either it sees the marks, or the deregistration sees the job. */
static tow_status check_regions(tow_request *request)
{
    tow_users_expect(&request->requests->users, request->peer);
    const struct tow_plan *plan = &request->plan;
    uint64_t deaths = request->local->peer->table->deaths + request->peer->table->deaths;
    if (deaths == request->deaths_seen)
        return TOW_OK;
    const struct tow_region *local =
        tow_side_find(&plan->local, plan->blocks, tow_region_is_dead, NULL);
    const struct tow_region *dead =
        local ? local : tow_side_find(&plan->remote, plan->blocks, tow_region_is_dead, NULL);
    if (dead)
        return tow_fail(TOW_ERR_NOT_REGISTERED, "the %s region at %#lx has been deregistered",
                        local ? "local" : "remote", dead->range.start);
    request->deaths_seen = deaths;
    return TOW_OK;
}

/* Under the peer's lock. Returns the carrier of a route that has not been tried, or NULL. */
static struct tow_carrier *next_route(tow_request *request, uint64_t now)
{
    struct tow_peer *peer = request->peer;
    int route = tow_route_choose(peer, request->suiting & ~request->tried, &request->plan,
                                 request->job.op.direction, true);
    if (route == TOW_NO_ROUTE)
        return NULL;
    request->route = route;
    request->tried |= 1u << route;
    request->bytes_before = peer->bytes_done;
    request->job.started_at = now;
    request->job.op.plan = &request->plan;
    request->job.op.meter = &request->meter;
    tow_poke(&request->meter.moved, 0);
    if (!tow_route_is_announced(request))
        tow_announce_route(request);
    return peer->paths[route].data;
}

/* Requests that overlap share the route, so each is charged its share of the time. */
static void learn(tow_request *request, uint64_t now)
{
    struct tow_peer *peer = request->peer;
    const struct tow_plan *plan = &request->plan;
    peer->bytes_done += plan->bytes;
    if (!plan->bytes)
        return;
    double share = (double)plan->bytes / (double)(peer->bytes_done - request->bytes_before);
    unsigned class = tow_cost_class(plan, request->job.op.direction);
    struct tow_cost *cost = &peer->costs[request->route][class];
    tow_cost_record(cost, tow_routes[request->route], plan,
                    share * (double)(now - request->job.started_at));
    if (plan->bytes >= TOW_COST_LARGE_BYTES)
        tow_cost_remember(cost, request->route, class);
}

tow_status tow_request_fail_routes(const tow_request *request)
{
    for (int i = 0; request->direct && tow_routes[i]; i++) {
        if (tow_routes[i]->direct && !tow_route_can_carry(request->peer, i, &request->plan))
            return tow_fail(TOW_ERR_NO_ROUTE, "the request demands the direct path (%s: %s)",
                            tow_routes[i]->name, tow_last_error());
    }
    return tow_routes_fail(request->peer, &request->plan);
}

static struct tow_carrier *pass_on(tow_request *request, uint64_t now)
{
    const char *reason = request->job.op.fault.message;
    if (!request->refusal || strcmp(request->refusal, reason) != 0) {
        free(request->refusal);
        request->refusal = strdup(reason);
    }
    request->refused_by = request->route;
    return next_route(request, now);
}

/* A request that was posted after the fence was set starts again, and tells the target so. */
static struct tow_carrier *meet_fence(tow_request *request)
{
    struct tow_peer *peer = request->peer;
    struct tow_op *op = &request->job.op;
    struct tow_fence fence = op->fence;
    if (fence.number == TOW_FENCE_HELD || fence.number <= op->after_fence)
        return NULL;
    if (fence.number == peer->fence.number)
        fence.at = tow_min(fence.at, peer->fence.at);
    if (fence.number >= peer->fence.number)
        peer->fence = fence;
    if (request->posted_at <= fence.at || op->abort)
        return NULL;
    op->after_fence = fence.number;
    tow_poke(&request->meter.moved, 0);
    return peer->paths[request->route].data;
}

/* Under the peer's lock, when an op has ended. Returns the carrier of the next one, or NULL. */
static struct tow_carrier *advance(tow_request *request, uint64_t now)
{
    struct tow_peer *peer = request->peer;
    struct tow_op *op = &request->job.op;
    if (!op->plan)
        return tow_messenger_reroute(peer, &request->job) && !op->abort ? tow_messenger_of(peer)
                                                                        : NULL;
    if (op->retry == TOW_RETRY_ROUTE_OFF)
        tow_route_turn_off(peer, request->route, op->fault.message);
    if (op->fault.status == TOW_ERR_FENCED)
        return meet_fence(request);
    if (op->fault.status != TOW_OK)
        return op->retry && !op->abort ? pass_on(request, now) : NULL;
    learn(request, now);
    tow_poke(&request->meter.moved, request->plan.bytes);
    if (!request->notifies || tow_op_failed(op))
        return NULL;

    struct tow_carrier *messenger = peer->paths[request->route].messenger;
    struct tow_services *services = request->requests->services;
    op->plan = NULL;
    op->meter = NULL;
    tow_meter_switch(&request->meter, TOW_PHASE_NOTIFYING, now);
    op->batch = request->notification.data;
    op->batch_size = request->notification.size;
    request->job.started_at = now;
    if (!messenger)
        tow_fault_keep(&op->fault, services->deliver(services, services->identity.name, op->batch,
                                                     op->batch_size, NULL, NULL));
    return messenger;
}

static void report_if_untold(tow_request *request)
{
    if (!request->untold || tow_lifetime_inherited(request->peer->lifetime))
        return;
    char earlier[TOW_MESSAGE_SIZE];
    tow_text_copy(earlier, sizeof(earlier), tow_last_error());
    if (tow_request_result(request) < 0)
        tow_log(TOW_LOG_WARN, "a request that nobody waited for has failed: %s", tow_last_error());
    tow_set_error("%s", earlier);
}

/* Under the peer's lock. A failure is logged if no caller asks for it, unless the caller cancelled
 * the request. Closing logs one line for all that it cancels. */
static void end(tow_request *request, tow_status status, uint64_t now)
{
    struct tow_peer *peer = request->peer;
    tow_job_end(&peer->schedule, &request->job);
    tow_outcome_record(request, status, now);
    if (status == TOW_ERR_CLOSED && !request->connects)
        request->requests->cut_short++;
    else if (status != TOW_OK && status != TOW_ERR_CANCELED && !request->connects)
        request->untold = true;
    request->ended_at = now;
    request->status = status;
}

void tow_request_op_done(struct tow_op *op)
{
    tow_request *request = TOW_CONTAINER(op, tow_request, job.op);
    struct tow_peer *peer = request->peer;
    uint64_t now = tow_now();
    tow_peer_lock(peer);
    struct tow_carrier *next = advance(request, now);
    if (next)
        tow_ref_get(&request->ref); /* it keeps the carrier alive until submit() returns */
    else
        end(request, op->fault.status, now);
    bool detached = request->detached;
    void (*on_end)(void *, tow_status) = next ? NULL : request->on_end;
    void *on_end_arg = request->on_end_arg;
    tow_status status = op->fault.status;
    tow_peer_unlock(peer);
    if (on_end)
        on_end(on_end_arg, status);
    if (next)
        tow_job_submit(&peer->schedule, &request->job, next);
    else
        tow_wakeup_raise(&peer->lifetime->wakeup);
    if (!next && detached) {
        report_if_untold(request);
        if (request->ended)
            request->ended(request->ended_arg);
        tow_unattended_end(&peer->shared->unattended);
    }
    tow_ref_put(&request->ref);
}

tow_status tow_request_result(tow_request *request)
{
    struct tow_peer *peer = request->peer;
    tow_status status = (tow_status)request->status;
    if (status == TOW_OK)
        return status;
    if (tow_lifetime_inherited(peer->lifetime))
        return tow_lifetime_fail(peer->lifetime);
    if (status == TOW_PENDING)
        return status;
    tow_peer_lock(peer);
    status = (tow_status)request->status;
    request->untold = false;
    if (status == TOW_ERR_NOT_POSTED)
        tow_set_error("the request has not been posted");
    else if (status < 0)
        tow_outcome_describe(request);
    tow_peer_unlock(peer);
    return status;
}

/* Under the peer's lock. A refusal becomes the request's status, so that an earlier success is not
 * taken for this post's. */
static struct tow_carrier *begin(tow_request *request, uint64_t now)
{
    struct tow_peer *peer = request->peer;
    struct tow_carrier *carrier = NULL;
    request->tried = 0;
    request->posted_at = request->ended_at = now;
    tow_meter_start(&request->meter, now);
    free(request->job.op.verdicts);
    request->job.op.verdicts = NULL;
    tow_status status = tow_prepared_check_open(request->remote);
    if (status == TOW_OK)
        status = check_regions(request);
    if (status == TOW_OK && !(carrier = next_route(request, now)))
        status = tow_request_fail_routes(request);
    if (status != TOW_OK) {
        request->job.op.fault.status = TOW_OK;
        tow_fault_keep(&request->job.op.fault, status);
        tow_outcome_record_refusal(request, status);
        request->status = status;
        return NULL;
    }
    if (!peer->tally)
        peer->tally = tow_tally_open(&request->requests->peers->tallies, peer->identity.name);
    tow_ref_get(&request->ref);
    tow_job_begin(&peer->schedule, &request->job, now);
    tow_poke(&request->post_ns, TOW_NEVER);
    atomic_store_explicit(&request->idle_polls, 0, memory_order_relaxed);
    request->job.op.after_fence = now > peer->fence.at ? peer->fence.number : 0;
    atomic_store_explicit(&request->status, TOW_PENDING, memory_order_release);
    return carrier;
}

/* Takes the peer's lock, unless the request is running or out of reach. */
static tow_status lock_if_idle(tow_request *request)
{
    struct tow_peer *peer = request->peer;
    if (tow_lifetime_inherited(peer->lifetime))
        return tow_lifetime_fail(peer->lifetime);
    tow_peer_lock(peer);
    if (request->status != TOW_PENDING)
        return TOW_OK;
    tow_peer_unlock(peer);
    return tow_fail(TOW_ERR_ACTIVE, "the request is still active from its last post");
}

/* Takes over `after`, which may be NULL. */
static tow_status post(tow_request *request, struct tow_stream_point *after, uint64_t start)
{
    report_if_untold(request);
    if (request->local->cached && !tow_lifetime_inherited(request->peer->lifetime))
        tow_cache_refresh(request->requests->cache, &request->local->binding.regions);
    struct tow_carrier *carrier = NULL;
    tow_status status = lock_if_idle(request);
    if (status == TOW_OK) {
        carrier = begin(request, start);
        tow_peer_unlock(request->peer);
    }
    if (after && carrier) {
        request->after = *after;
        request->job.op.after = &request->after;
    } else if (after) {
        tow_gpu()->drop_mark(&after->mark);
    }
    if (carrier) {
        tow_job_submit(&request->peer->schedule, &request->job,
                       after ? &request->peer->stream_wait.carrier : carrier);
        tow_poke(&request->post_ns, tow_now() - start);
        if (request->defers)
            return request->status == TOW_OK ? TOW_OK : TOW_PENDING;
    }
    return status == TOW_OK ? tow_request_result(request) : status;
}

tow_status tow_request_post(tow_request *request)
{
    return request ? post(request, NULL, tow_now()) : tow_fail_null();
}

/* Submits an op that has waited for a stream to its route. */
static void pass(struct tow_op *op)
{
    tow_request *request = TOW_CONTAINER(op, tow_request, job.op);
    struct tow_peer *peer = request->peer;
    tow_ref_get(&request->ref);
    tow_peer_lock(peer);
    request->tried = 0; /* the choice at the post may be out of date */
    uint64_t now = tow_now();
    tow_meter_switch(&request->meter, TOW_PHASE_QUEUED, now);
    struct tow_carrier *carrier = next_route(request, now);
    if (!carrier)
        tow_fault_keep(&op->fault, tow_request_fail_routes(request));
    tow_peer_unlock(peer);
    if (carrier)
        tow_job_submit(&peer->schedule, &request->job, carrier);
    else
        op->complete(op);
    tow_ref_put(&request->ref);
}

static bool is_elsewhere(const struct tow_region *region, const void *context)
{
    return region->facts.context != context;
}

tow_status tow_request_post_after(tow_request *request, void *stream)
{
    if (!request)
        return tow_fail_null();
    if (tow_lifetime_inherited(request->peer->lifetime))
        return tow_lifetime_fail(request->peer->lifetime);
    uint64_t start = tow_now();
    const struct tow_plan *plan = &request->plan;
    const struct tow_side *side = plan->local.type == TOW_MEM_CUDA ? &plan->local : &plan->remote;
    const struct tow_region *first = tow_side_find(side, plan->blocks, is_elsewhere, NULL);
    void *context = first ? first->facts.context : NULL;
    if (tow_stream_is_default(stream) && tow_side_find(side, plan->blocks, is_elsewhere, context))
        return tow_fail(TOW_ERR_INVALID,
                        "the blocks are on several GPUs, and each has a default stream");
    struct tow_stream_point after = {.stream = stream, .pass = pass};
    tow_status status = tow_gpu()->mark(stream, context, &after.mark);
    return status == TOW_OK ? post(request, &after, start) : status;
}

tow_status tow_request_set_notification(tow_request *request, const void *data, size_t size)
{
    if (!request)
        return tow_fail_null();
    tow_status status = lock_if_idle(request);
    if (status != TOW_OK)
        return status;
    size_t before = request->notification.size;
    request->notification.size = 0;
    status = data ? tow_batch_add(&request->notification, data, size) : TOW_OK;
    if (status == TOW_OK)
        request->notifies = data;
    else
        request->notification.size = before;
    tow_peer_unlock(request->peer);
    return status;
}

tow_status tow_request_set_question(tow_request *request, const void *question, size_t size)
{
    if (!request || (size && !question))
        return tow_fail_null();
    const struct tow_scope_view *scope = request->remote->scope;
    if (!scope)
        return tow_fail(TOW_ERR_INVALID, "the request's remote blocks are in no scope");
    if (size > TOW_QUESTION_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a question has at most %u bytes", TOW_QUESTION_MAX);
    struct tow_writer batch = {0};
    tow_put_u32(&batch, TOW_QUESTION_MARK);
    tow_put(&batch, &scope->key, sizeof(scope->key));
    tow_put(&batch, question, size);
    tow_status status = batch.failed ? tow_fail_memory() : lock_if_idle(request);
    if (status != TOW_OK) {
        free(batch.data);
        return status;
    }
    free(request->notification.data);
    request->notification = batch;
    request->notifies = true;
    tow_peer_unlock(request->peer);
    return TOW_OK;
}

tow_status tow_request_on_end(tow_request *request, void (*ended)(void *arg, tow_status status),
                              void *arg)
{
    tow_status status = request ? lock_if_idle(request) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    request->on_end = ended;
    request->on_end_arg = arg;
    tow_peer_unlock(request->peer);
    return TOW_OK;
}

tow_status tow_request_set_priority(tow_request *request, tow_priority priority)
{
    if (!request)
        return tow_fail_null();
    if (priority != TOW_NORMAL && priority != TOW_URGENT && priority != TOW_BACKGROUND)
        return tow_fail(TOW_ERR_INVALID, "%d is no priority", (int)priority);
    tow_status status = lock_if_idle(request);
    if (status != TOW_OK)
        return status;
    request->job.op.priority = priority;
    tow_peer_unlock(request->peer);
    return TOW_OK;
}

tow_status tow_request_cancel(tow_request *request)
{
    if (!request)
        return tow_fail_null();
    if (tow_lifetime_inherited(request->peer->lifetime))
        return tow_lifetime_fail(request->peer->lifetime);
    if (request->status == TOW_PENDING) {
        uint64_t run = tow_job_stop(&request->peer->schedule, &request->job, TOW_ERR_CANCELED,
                                    "it was cancelled");
        tow_job_await(&request->peer->schedule, &request->job, run);
    }
    return TOW_OK;
}

void tow_request_stop(tow_request *request)
{
    static atomic_bool warned;
    if (request && request->status == TOW_PENDING && tow_request_cancel(request) == TOW_OK &&
        request->status == TOW_ERR_CANCELED && !atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN, "a request was released while active, which cancels it; wait for "
                              "it to end first (this is said only once)");
}

void tow_request_release(tow_request *request)
{
    tow_request_stop(request);
    tow_request_detach(request);
}

/* Returns whether the request is still running, in which case its end is reported from now on. */
static bool leave_running(tow_request *request)
{
    if (request->status != TOW_PENDING)
        return false;
    tow_peer_lock(request->peer);
    bool running = request->detached = request->status == TOW_PENDING;
    if (running) {
        request->job.delays_exit = !tow_exit_has_begun();
        tow_unattended_begin(&request->peer->shared->unattended);
    }
    tow_peer_unlock(request->peer);
    return running;
}

bool tow_request_detach_then(tow_request *request, void (*ended)(void *arg), void *arg)
{
    if (!request || tow_lifetime_inherited(request->peer->lifetime))
        return false;
    request->ended = ended;
    request->ended_arg = arg;
    bool running = leave_running(request);
    if (!running) {
        report_if_untold(request);
        /* The thread that ended it may still hold it, which must not keep cache entries in use. */
        tow_ref_put(&request->local->ref);
        request->local = NULL;
    }
    tow_ref_put(&request->ref);
    return running;
}

void tow_request_detach(tow_request *request)
{
    tow_request_detach_then(request, NULL, NULL);
}
