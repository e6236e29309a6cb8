#include "engines/wire/client.h"

#include "base/copy.h"
#include "base/os.h"
#include "engines/wire/driver.h"

#define INLINE_BYTES (32 * TOW_KIB)
#define INLINE_BLOCKS 64
#define FETCH_BYTES (256 * TOW_KIB) /* fetching this much is quicker than filling half a ring */
#define FETCH_BLOCKS 32
#define FLIGHTS_AHEAD 4

/* The one counter for generations and for batches of notifications. */
static _Atomic uint64_t last_serial;

static struct tow_wire_client *client_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_wire_client, carrier);
}

static tow_status refusal(const struct tow_reply *reply, enum tow_frame_kind kind)
{
    switch (reply->status) {
    case TOW_OK:
        return TOW_OK;
    case TOW_ERR_NOT_REGISTERED:
        return tow_fail(TOW_ERR_NOT_REGISTERED,
                        "the peer no longer has the region of the block at %#lx", reply->address);
    case TOW_ERR_DENIED:
        return tow_fail(TOW_ERR_DENIED, "the peer's block at %#lx is %s", reply->address,
                        kind == TOW_FRAME_READ ? "not readable" : "read-only");
    case TOW_ERR_FENCED:
        return tow_fail_fenced();
    case TOW_PENDING:
        return TOW_ERR_IO;
    case TOW_ERR_IO:
        if (reply->address)
            return tow_fail(TOW_ERR_IO, "in the peer's blocks from %#lx on, " TOW_UNBACKED,
                            reply->address);
        return tow_fail(TOW_ERR_IO, "the peer cannot copy its GPU memory; its log says why");
    case TOW_ERR_PEER_LOST:
        return tow_fail(TOW_ERR_PEER_LOST, "the connection was lost, and the peer cannot tell "
                                           "whether the notification had arrived");
    case TOW_ERR_LIMIT:
        return tow_fail(TOW_ERR_LIMIT, "the peer holds too many untaken notifications");
    case TOW_ERR_NO_ROUTE:
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer's NIC has no carrier");
    case TOW_ERR_NO_MEMORY:
        return tow_fail(TOW_ERR_NO_MEMORY, "the peer is out of memory");
    default:
        return tow_fail(TOW_ERR_BAD_DATA, "the peer answered with status %ld", reply->status);
    }
}

static ssize_t receive(struct tow_driver *driver, struct tow_chain *ended)
{
    struct tow_wire_client *client = driver->client;
    struct tow_flight flight;
    struct tow_reply reply;
    ssize_t moved = tow_lane_receive(driver->lane, &flight, &reply);
    if (moved > 0)
        tow_driver_hear(driver, tow_now());
    if (!flight.kind)
        return moved;
    driver->in_flight = tow_lane_count(driver->lane) > 0;
    if (flight.is_bulk && client->express)
        driver->has_bulk = tow_lane_has_bulk(driver->lane);
    tow_minder_reassure(&client->minder);
    tow_queue_lock(&client->queue);
    if (flight.op) {
        if (reply.status == TOW_ERR_FENCED && flight.op->fault.status == TOW_OK)
            flight.op->fence = tow_fence_heard(reply.fence, reply.fence_age);
        tow_fault_keep(&flight.op->fault, refusal(&reply, flight.kind));
        tow_queue_return(&client->queue, flight.op, ended);
    }
    bool frees_queue = !flight.op && flight.kind == TOW_FRAME_WRITE;
    tow_queue_heard(&client->queue, frees_queue);
    tow_queue_unlock(&client->queue);
    if (frees_queue)
        tow_task_wake(&client->drivers[0].task);
    return moved;
}

static bool is_fetchable(const struct tow_wire_client *client, const struct tow_op *op)
{
    return client->fetch && !client->queue.unsettled && op->plan && op->direction == TOW_READ &&
           op->plan->bytes >= TOW_STREAMING_BYTES;
}

/* The ranks of the waiting ops that this lane is to serve. If it leaves some to the express lane,
 * it wakes that. */
static unsigned work_for(struct tow_driver *driver)
{
    struct tow_wire_client *client = driver->client;
    unsigned ranks = client->queue.has_work;
    if (driver == client->express)
        return ranks & TOW_SMALL_RANKS;
    if (!(ranks & TOW_SMALL_RANKS) || !client->has_express || !driver->has_bulk)
        return ranks;
    tow_task_wake(&client->express->task);
    return ranks & ~(unsigned)TOW_SMALL_RANKS;
}

/* Whether a driver that has no lane is to dial one. The express lane is dialled ahead of need,
 * since its handshake would wait behind the bytes that it is meant to pass. */
static bool is_needed(struct tow_driver *driver)
{
    return driver == driver->client->express ? driver->client->wants_express : work_for(driver);
}

/* A lane has started a slice of a large op. */
static void note_bulk(struct tow_driver *driver, bool more)
{
    struct tow_wire_client *client = driver->client;
    if (more && driver + 1 < client->drivers + client->driver_count &&
        driver + 1 != client->express)
        tow_task_wake(&driver[1].task);
    if (client->express && atomic_exchange(&driver->has_bulk, true) && !client->wants_express) {
        client->wants_express = true;
        tow_task_wake(&client->express->task);
    }
}

/* Starts the queue's next slice on the lane, or fetches it. Gathering cold blocks takes the target
 * twice as long as scattering them takes the initiator. So when the target has FLIGHTS_AHEAD slices
 * to work on and nothing has arrived, the initiator reads a slice of a large READ by itself, with
 * the client's fetch(). */
static void start_slice(struct tow_driver *driver, unsigned ranks, struct tow_chain *ended)
{
    struct tow_wire_client *client = driver->client;
    tow_queue_lock(&client->queue);
    struct tow_op *op = tow_queue_next_of(&client->queue, ranks);
    bool fetches = op && tow_lane_count(driver->lane) >= FLIGHTS_AHEAD && is_fetchable(client, op);
    if (!op || (fetches && !(driver->starved && ended))) {
        tow_queue_unlock(&client->queue);
        return;
    }
    struct tow_slice slice =
        tow_queue_cut(&client->queue, op, fetches ? FETCH_BYTES : TOW_SLICE_BYTES,
                      fetches ? FETCH_BLOCKS : TOW_SLICE_SPANS);
    bool more = tow_queue_ready_ranks(&client->queue) & ~(unsigned)TOW_SMALL_RANKS;
    tow_queue_unlock(&client->queue);

    driver->starved = false;
    if (fetches && client->fetch(client, op, &slice)) {
        tow_queue_lock(&client->queue);
        tow_queue_return(&client->queue, op, ended);
        tow_queue_unlock(&client->queue);
        return;
    }
    if (tow_lane_count(driver->lane) == 0)
        tow_poke(&driver->moved_at, tow_now());
    driver->in_flight = true;
    uint64_t lane_number = (uint64_t)(driver - client->drivers);
    tow_lane_start(driver->lane, op, &slice,
                   op->plan ? 0 : ++last_serial * TOW_LANES_MAX + lane_number);
    if (!tow_op_is_small(op))
        note_bulk(driver, more);
}

/* Starts a slice if the lane has room, and sends. If `ended` is NULL it fetches none, so no op
 * ends. */
static ssize_t send_some(struct tow_driver *driver, struct tow_chain *ended)
{
    unsigned ranks = work_for(driver);
    if (ranks && tow_lane_has_room(driver->lane))
        start_slice(driver, ranks, ended);
    ssize_t moved = tow_lane_send(driver->lane);
    /* Later slices only fill buffers, which says nothing about the peer. */
    if (moved > 0 && tow_lane_count(driver->lane) == 1)
        tow_poke(&driver->moved_at, tow_now());
    return moved;
}

static tow_status open_lane(struct tow_driver *driver, int fd)
{
    struct tow_stream *stream;
    const struct tow_stream_kind *kind = driver->client->kind;
    tow_status status = kind->open(kind, fd, tow_dialer_hello(driver->dialer), true, &stream);
    if (status != TOW_OK)
        tow_task_close_fd(&driver->task, &fd);
    else if (driver->lane)
        tow_lane_resume(driver->lane, stream);
    else if ((status = tow_lane_create(stream, &driver->lane)) != TOW_OK)
        stream->kind->close(stream, &driver->task);
    if (driver == driver->client->express)
        driver->client->has_express = status == TOW_OK;
    return status;
}

static tow_status dial(struct tow_driver *driver)
{
    struct tow_wire_client *client = driver->client;
    tow_status status = TOW_OK;
    if (!driver->dialer) {
        if (!driver->lane && (driver->given_up || !is_needed(driver)))
            return TOW_PENDING;
        status = tow_dialer_create(client->services, client->target, TOW_FOR_WIRE,
                                   client->generation, &driver->dialer);
        if (status == TOW_OK)
            tow_dialer_set_lane(driver->dialer, (size_t)(driver - client->drivers), client->link,
                                client->link_generation);
    }
    int fd = -1;
    if (status == TOW_OK)
        status = tow_dialer_step(driver->dialer, &driver->task, &fd);
    if (status == TOW_PENDING)
        return status;
    /* Lanes other than lane 0 only add speed, so they do not take scarce descriptors. */
    if (status == TOW_OK && driver != client->drivers && !driver->lane && !tow_fd_is_spare(fd)) {
        tow_task_close_fd(&driver->task, &fd);
        status = TOW_ERR_NO_MEMORY;
    }
    status = status == TOW_OK ? open_lane(driver, fd) : status;
    tow_dialer_destroy(&driver->dialer, &driver->task);
    if (driver->lane) /* it may have slices to repeat, so it cannot be given up */
        return status;
    if (status == TOW_ERR_TIMEOUT) { /* the ops that wait have their own deadlines, so dial again */
        if (driver == client->express)
            client->wants_express = false;
        tow_task_wake(&driver->task);
        return TOW_PENDING;
    }
    driver->given_up = status != TOW_OK && driver != client->drivers;
    return driver->given_up ? TOW_PENDING : status;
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
        client->generation = ++last_serial;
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
        advanced = receive(driver, ended) > 0 || tow_lane_count(driver->lane) < before;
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
        tow_driver_hear(driver, tow_now());
    }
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
    tow_status status = tow_driver_is_connected(driver) ? TOW_OK : dial(driver);
    if (status == TOW_OK) {
        ssize_t sent = send_some(driver, &ended);
        ssize_t received = sent < 0 ? sent : receive(driver, &ended);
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

/* Any other thread that drives the lane wakes this task afterwards. So the wake-up that is arranged
 * here never has to cover that thread's changes. */
static bool park_driver(struct tow_task *task)
{
    struct tow_driver *driver = TOW_CONTAINER(task, struct tow_driver, task);
    if (!try_lock(driver))
        return false;
    tow_status status = TOW_PENDING;
    if (tow_driver_is_connected(driver))
        status = work_for(driver) && tow_lane_has_room(driver->lane)
                     ? TOW_OK
                     : tow_lane_park(driver->lane, task);
    else if (!driver->given_up && (driver->dialer || driver->lane || is_needed(driver)))
        status = dial(driver);
    if (status < 0)
        mark_broken(driver->client, status);
    pthread_mutex_unlock(&driver->lock);
    if (status < 0)
        reset_now(driver->client);
    return status == TOW_PENDING;
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_wire_client *client = client_of(carrier);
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
    if (small && alone && try_lock(driver)) {
        if (tow_driver_is_connected(driver) && tow_lane_has_room(driver->lane))
            send_some(driver, NULL); /* a failure shows again on the next step */
        pthread_mutex_unlock(&driver->lock);
    }
    tow_task_wake(&driver->task);
    if (client->target->book)
        tow_minder_rouse(&client->minder);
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
    if (dialer && *tow_dialer_trouble(dialer))
        tow_fault_keep(&op->fault, tow_fail(TOW_ERR_TIMEOUT,
                                            "no progress within the timeout (TOW_TIMEOUT_MS): %s",
                                            tow_dialer_trouble(dialer)));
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
    tow_minder_init(&client->minder, services->loop, owner, reconnect);
    client->generation = ++last_serial;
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
