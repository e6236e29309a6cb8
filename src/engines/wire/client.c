#include "engines/wire/client.h"

#include "engines/wire/driver.h"

#define INLINE_BYTES (32 * TOW_KIB)
#define INLINE_BLOCKS 64
#define TEND_EVERY 128

static struct tow_wire_client *client_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_wire_client, carrier);
}

static void lock_drivers(struct tow_wire_client *client)
{
    client->interrupts++;
    for (unsigned i = 0; i < client->driver_count; i++)
        pthread_mutex_lock(&client->drivers[i].lock);
    client->interrupts--;
}

static void unlock_drivers(struct tow_wire_client *client)
{
    for (unsigned i = 0; i < client->driver_count; i++)
        pthread_mutex_unlock(&client->drivers[i].lock);
}

static void mark_broken(struct tow_wire_client *client, tow_status status)
{
    tow_queue_lock(&client->queue);
    tow_fault_keep(&client->broken, status);
    tow_queue_unlock(&client->queue);
}

/* After a shortage the op may try another route, which may need no new descriptor. */
static enum tow_retry retry_after(const struct tow_fault *fault)
{
    return fault->status == TOW_ERR_NO_MEMORY ? TOW_RETRY_ELSEWHERE : TOW_RETRY_NEVER;
}

/* A GPU that cannot copy would fail the op on any link. */
static void blame_link(struct tow_wire_client *client, struct tow_chain *ops)
{
    tow_chain_each (node, ops)
        tow_op_of(node)->lost_link = client->broken.status != TOW_ERR_IO;
}

/* With every driver locked. Later connections tell the target to take nothing more from these. */
static void begin_generation(struct tow_wire_client *client)
{
    client->has_express = client->wants_express = false;
    if (client->link)
        client->link_generation++;
    else
        client->generation = tow_wire_next_serial();
}

/* Closes the lane and fails its slices. Returns whether any of them was a WRITE. */
static bool close_driver(struct tow_driver *driver, struct tow_chain *ended)
{
    struct tow_wire_client *client = driver->client;
    bool writes = false;
    for (size_t i = 0; driver->lane && i < tow_lane_count(driver->lane); i++) {
        struct tow_flight *flight = tow_lane_flight(driver->lane, i);
        writes |= flight->kind == TOW_FRAME_WRITE;
        if (flight->op) {
            tow_op_fail_with(flight->op, &client->broken, retry_after(&client->broken));
            tow_queue_return(&client->queue, flight->op, ended);
        }
    }
    if (client->link && driver->in_flight)
        tow_lane_suspend(driver->lane, &driver->task); /* which sends nothing more */
    if (driver->lane)
        tow_lane_destroy(driver->lane, &driver->task);
    tow_dialer_destroy(&driver->dialer, &driver->task);
    driver->lane = NULL;
    driver->given_up = false;
    driver->in_flight = driver->has_bulk = false;
    return writes;
}

/* Takes the answers that have arrived on a lane that is about to be closed. A target that answers
 * and then exits closes all its lanes, in any order. */
static void take_last_answers(struct tow_driver *driver, struct tow_chain *ended)
{
    for (bool advanced = tow_driver_is_connected(driver); advanced && driver->in_flight;) {
        size_t before = tow_lane_count(driver->lane);
        tow_lane_await_stores(driver->lane); /* closing the lane would wait for them anyway */
        advanced = tow_driver_receive(driver, ended) > 0 || tow_lane_count(driver->lane) < before;
    }
}

/* With every driver locked: if the connection is broken, closes it and fails every op. */
static void reset(struct tow_wire_client *client, struct tow_chain *ended)
{
    tow_queue_lock(&client->queue);
    bool broken = client->broken.status != TOW_OK;
    tow_queue_unlock(&client->queue);
    if (!broken)
        return;
    for (unsigned i = 0; i < client->driver_count; i++)
        take_last_answers(&client->drivers[i], ended);
    tow_queue_lock(&client->queue);
    bool writes_lost = false;
    TOW_CHAIN(failed);
    for (unsigned i = 0; i < client->driver_count; i++)
        writes_lost |= close_driver(&client->drivers[i], &failed);
    tow_queue_fail(&client->queue, &client->broken, retry_after(&client->broken), writes_lost,
                   &failed);
    blame_link(client, &failed);
    tow_chain_each (node, &failed)
        tow_chain_move(ended, node);
    client->broken.status = TOW_OK;
    tow_queue_set_connecting(&client->queue, true);
    tow_minder_reassure(&client->minder);
    begin_generation(client);
    tow_queue_unlock(&client->queue);
}

static void reset_now(struct tow_wire_client *client)
{
    TOW_CHAIN(ended);
    lock_drivers(client);
    reset(client, &ended);
    unlock_drivers(client);
    tow_ops_complete(&ended);
}

/* Drops the connections and makes new ones, on which the slices that were under way are sent again.
 * No op fails. */
static void reconnect(struct tow_wire_client *client)
{
    lock_drivers(client);
    begin_generation(client);
    for (unsigned i = 0; i < client->driver_count; i++) {
        struct tow_driver *driver = &client->drivers[i];
        tow_dialer_destroy(&driver->dialer, &driver->task);
        if (driver->in_flight) {
            tow_lane_suspend(driver->lane, &driver->task);
        } else if (driver->lane) {
            tow_lane_destroy(driver->lane, &driver->task);
            driver->lane = NULL;
        }
        for (size_t j = 0; driver->lane && j < tow_lane_count(driver->lane); j++) {
            const struct tow_op *op = tow_lane_flight(driver->lane, j)->op;
            tow_meter_enter(op ? op->meter : NULL, TOW_PHASE_CONNECTING);
        }
        tow_driver_hear(driver, tow_now());
    }
    tow_queue_lock(&client->queue);
    tow_queue_set_connecting(&client->queue, true);
    tow_queue_unlock(&client->queue);
    unlock_drivers(client);
    tow_wire_client_nudge(client);
}

void tow_wire_client_nudge(struct tow_wire_client *client)
{
    for (unsigned i = 0; i < client->driver_count; i++)
        tow_task_wake(&client->drivers[i].task);
}

static bool try_lock(struct tow_driver *driver)
{
    return !driver->client->interrupts && pthread_mutex_trylock(&driver->lock) == 0;
}

static enum tow_step drive(struct tow_driver *driver)
{
    if (!try_lock(driver))
        return TOW_STEP_POLL;
    TOW_CHAIN(ended);
    enum tow_step step = TOW_STEP_IDLE;
    tow_status status = tow_driver_is_connected(driver) ? TOW_OK : tow_driver_dial(driver);
    if (status == TOW_OK) {
        ssize_t sent = tow_driver_send(driver, &ended);
        ssize_t received = sent < 0 ? sent : tow_driver_receive(driver, &ended);
        driver->starved = received == 0;
        if (received == -ENODEV)
            status = TOW_ERR_IO;
        else if (received == -EMFILE)
            status = tow_fail(TOW_ERR_NO_MEMORY, "the peer is short of descriptors or memory");
        else if (received == -EBADMSG)
            status = tow_fail(TOW_ERR_BAD_DATA, "bytes were damaged on the way");
        else if (received < 0)
            status = tow_fail_errno(TOW_ERR_PEER_LOST, (int)-received, "the connection broke");
        if (sent > 0 || received > 0)
            step = TOW_STEP_BUSY;
        else if (driver->in_flight)
            step = TOW_STEP_POLL;
    }
    if (status < 0)
        mark_broken(driver->client, status);
    pthread_mutex_unlock(&driver->lock);
    tow_ops_complete(&ended);
    if (status < 0)
        reset_now(driver->client);
    return step;
}

static enum tow_step step_driver(struct tow_task *task)
{
    return drive(TOW_CONTAINER(task, struct tow_driver, task));
}

/* Any other thread that drives the lane wakes this task afterwards, unless it leaves the lane as
 * empty as it found it. So the wake-up that is arranged here never has to cover that thread's
 * changes. */
static bool park_driver(struct tow_task *task)
{
    struct tow_driver *driver = TOW_CONTAINER(task, struct tow_driver, task);
    if (!try_lock(driver))
        return false;
    tow_status status = TOW_PENDING;
    if (tow_driver_is_connected(driver))
        status = tow_driver_work(driver) && tow_lane_has_room(driver->lane)
                     ? TOW_OK
                     : tow_lane_park(driver->lane, task);
    else if (!driver->given_up && (driver->dialer || driver->lane || tow_driver_is_needed(driver)))
        status = tow_driver_dial(driver);
    if (status < 0)
        mark_broken(driver->client, status);
    pthread_mutex_unlock(&driver->lock);
    if (status < 0)
        reset_now(driver->client);
    return status == TOW_PENDING;
}

/* Sends a small op on the caller's thread. If it is a transfer and has the lane to itself, this
 * also takes an answer that comes at once. A failure shows again on the next step. Returns whether
 * the lane's task can be left as it is. Now and then it is not, so that its stream is tended. */
static bool send_now(struct tow_driver *driver, bool is_transfer, struct tow_chain *ended)
{
    if (!try_lock(driver))
        return false;
    bool is_over = false;
    if (tow_driver_is_connected(driver) && tow_lane_has_room(driver->lane) &&
        tow_driver_send(driver, NULL) > 0 && is_transfer && driver->client->kind->awaits_answers &&
        tow_lane_count(driver->lane) == 1)
        is_over = tow_driver_receive(driver, ended) > 0 && !driver->in_flight &&
                  ++driver->answered_at_once % TEND_EVERY != 0;
    pthread_mutex_unlock(&driver->lock);
    return is_over && !driver->client->queue.has_work;
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_wire_client *client = client_of(carrier);
    bool is_transfer = op->plan;
    bool small = op->plan ? op->plan->bytes <= INLINE_BYTES && op->plan->blocks <= INLINE_BLOCKS
                          : op->batch_size <= INLINE_BYTES;
    tow_queue_lock(&client->queue);
    bool added = tow_queue_add(&client->queue, op), alone = tow_queue_next(&client->queue) == op;
    bool passes = added && client->has_express && tow_op_is_small(op) && client->drivers->has_bulk;
    struct tow_driver *driver = passes ? client->express : client->drivers;
    tow_queue_unlock(&client->queue);
    if (!added) {
        op->complete(op);
        return;
    }
    TOW_CHAIN(ended);
    if (!(small && alone && send_now(driver, is_transfer, &ended)))
        tow_task_wake(&driver->task);
    if (client->target->book)
        tow_minder_rouse(&client->minder);
    tow_ops_complete(&ended);
}

/* With every driver and the queue locked: lets the op's slices on this lane go on without it. */
static void abandon(struct tow_driver *driver, struct tow_op *op)
{
    struct tow_wire_client *client = driver->client;
    for (size_t i = 0; op->pending && driver->lane && i < tow_lane_count(driver->lane); i++) {
        struct tow_flight *flight = tow_lane_flight(driver->lane, i);
        if (flight->op != op)
            continue;
        if (!tow_lane_abandon(driver->lane, i))
            tow_fault_keep(&client->broken, tow_fail_memory());
        tow_queue_abandon(&client->queue, op, flight->kind == TOW_FRAME_WRITE);
    }
}

/* With every driver and the queue locked. An op's timeout also breaks the connection. */
static void time_out(struct tow_wire_client *client, struct tow_op *op)
{
    const struct tow_dialer *dialer = client->drivers->dialer;
    if (dialer) {
        tow_dialer_explain(dialer);
        tow_fault_keep(&op->fault, tow_fail(TOW_ERR_TIMEOUT,
                                            "no progress within the timeout (TOW_TIMEOUT_MS): %s",
                                            tow_last_error()));
    }
    tow_fault_keep(&client->broken, tow_fail(TOW_ERR_TIMEOUT, "the connection has stalled"));
}

/* Stops an op that has slices under way or has timed out. The lanes stand still meanwhile. */
static void interrupt(struct tow_wire_client *client, struct tow_op *op, struct tow_chain *ended)
{
    lock_drivers(client);
    tow_queue_lock(&client->queue);
    if (tow_queue_must_stop(&client->queue, op)) {
        if (op->abort == TOW_ERR_TIMEOUT)
            time_out(client, op);
        for (unsigned i = 0; i < client->driver_count; i++)
            abandon(&client->drivers[i], op);
        tow_queue_stop(&client->queue, op, ended);
    }
    tow_queue_unlock(&client->queue);
    reset(client, ended);
    unlock_drivers(client);
}

static void stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_wire_client *client = client_of(carrier);
    TOW_CHAIN(ended);
    tow_queue_lock(&client->queue);
    bool stops = tow_queue_must_stop(&client->queue, op);
    bool interrupts = stops && (op->pending || op->abort == TOW_ERR_TIMEOUT);
    if (stops && !interrupts)
        tow_queue_stop(&client->queue, op, &ended);
    tow_queue_unlock(&client->queue);
    if (interrupts)
        interrupt(client, op, &ended);
    tow_ops_complete(&ended);
}

/* A polling caller drives lane 0 only. Even with no core to spare, workers do better with the other
 * lanes, since one end of a lane has more to do than the other. */
static bool help(struct tow_carrier *carrier)
{
    struct tow_driver *first = client_of(carrier)->drivers;
    tow_task_help_begin(&first->task);
    bool worked = drive(first) == TOW_STEP_BUSY;
    tow_task_defer(&first->task);
    if (worked && first->in_flight)
        tow_task_help_end(&first->task);
    return worked;
}

static void hand_over(struct tow_carrier *carrier)
{
    tow_task_hand_over(&client_of(carrier)->drivers->task);
}

/* A stuck lane holds up its ops however well the other lanes do, so the slowest busy lane counts.
 * But on a crowded link TCP can starve a lane for a while. So over TCP, progress on the other lanes
 * extends the time by up to one more timeout. */
static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    struct tow_wire_client *client = client_of(carrier);
    uint64_t slowest_busy = TOW_NEVER, latest = 0, heard_at = 0;
    for (unsigned i = 0; i < client->driver_count; i++) {
        bool in_flight = client->drivers[i].in_flight;
        uint64_t at = tow_peek(&client->drivers[i].moved_at);
        slowest_busy = in_flight ? tow_min(slowest_busy, at) : slowest_busy;
        latest = tow_max(latest, at);
        heard_at = tow_max(heard_at, tow_peek(&client->drivers[i].heard_at));
    }
    if (client->target->book && slowest_busy < heard_at)
        return tow_min(heard_at, slowest_busy + client->services->settings->timeout_ns);
    return tow_min(slowest_busy, latest);
}

static bool unsettled(struct tow_carrier *carrier)
{
    return client_of(carrier)->queue.unsettled;
}

tow_status tow_wire_client_init(struct tow_wire_client *client, const struct tow_services *services,
                                struct tow_ref *owner, const struct tow_stream_kind *kind,
                                struct tow_target *target, unsigned lanes)
{
    static const struct tow_carrier_ops ops = {submit, stop, moved_at, help, hand_over, unsettled};
    *client = (struct tow_wire_client){
        .carrier.ops = &ops, .services = services, .kind = kind, .target = target};
    tow_queue_init(&client->queue);
    tow_queue_set_connecting(&client->queue, true);
    tow_minder_init(&client->minder, services->loop, owner, reconnect);
    client->generation = tow_wire_next_serial();
    client->drivers = calloc(lanes, sizeof(*client->drivers));
    if (!client->drivers)
        return tow_fail_memory();
    client->driver_count = lanes;
    for (unsigned i = 0; i < lanes; i++) {
        struct tow_driver *driver = &client->drivers[i];
        tow_task_init(&driver->task, services->loop, owner, step_driver, park_driver);
        pthread_mutex_init(&driver->lock, NULL);
        driver->client = client;
    }
    return TOW_OK;
}

void tow_wire_client_serve_link(struct tow_wire_client *client, unsigned number,
                                const struct tow_wire_client *first)
{
    client->generation = first->generation;
    client->link = (uint16_t)(number + 1);
    client->express = &client->drivers[client->driver_count - 1];
}

uint64_t tow_wire_client_cut(struct tow_wire_client *client)
{
    mark_broken(client, tow_fail(TOW_ERR_PEER_LOST, "the link has been given up"));
    reset_now(client);
    return client->link_generation;
}

void tow_wire_client_disconnect(struct tow_wire_client *client)
{
    mark_broken(client, tow_fail(TOW_ERR_CLOSED, "the connection was closed"));
    reset_now(client);
}

void tow_wire_client_destroy(struct tow_wire_client *client)
{
    for (unsigned i = 0; i < client->driver_count; i++) {
        struct tow_driver *driver = &client->drivers[i];
        if (driver->lane)
            tow_lane_destroy(driver->lane, NULL);
        tow_dialer_destroy(&driver->dialer, NULL);
        pthread_mutex_destroy(&driver->lock);
    }
    tow_minder_destroy(&client->minder);
    free(client->drivers);
}
