#include "engines/wire/driver.h"

#include "base/copy.h"
#include "base/log.h"
#include "base/os.h"

#define FETCH_BYTES (256 * TOW_KIB) /* fetching this much is quicker than filling half a ring */
#define FETCH_BLOCKS 32
#define FLIGHTS_AHEAD 4

uint64_t tow_wire_next_serial(void)
{
    static _Atomic uint64_t last;
    return ++last;
}

static tow_status refusal(const struct tow_reply *reply, enum tow_frame_kind kind)
{
    switch (reply->status) {
    case TOW_OK:
        return TOW_OK;
    case TOW_ERR_NOT_REGISTERED:
        if (kind == TOW_FRAME_NOTIFY)
            return tow_fail(TOW_ERR_NOT_REGISTERED, "the peer has closed the scope");
        return tow_fail(TOW_ERR_NOT_REGISTERED,
                        "the peer no longer has the region of the block at %#lx", reply->address);
    case TOW_ERR_DENIED:
        return tow_fail(TOW_ERR_DENIED, "the peer's block at %#lx is %s", reply->address,
                        kind == TOW_FRAME_READ ? "not readable" : "read-only");
    case TOW_ERR_MISMATCH:
        return tow_fail(TOW_ERR_MISMATCH, "the peer's answer is no");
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

ssize_t tow_driver_receive(struct tow_driver *driver, struct tow_chain *ended)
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
        if (reply.status == TOW_OK) {
            tow_op_advance(flight.op, flight.slice.bytes);
            tow_meter_copied(flight.op->meter,
                             (struct tow_copy_time){reply.fault_ns, reply.fault_ns});
        }
        tow_queue_return(&client->queue, flight.op, ended);
    }
    bool frees_queue = !flight.op && flight.kind == TOW_FRAME_WRITE;
    tow_queue_heard(&client->queue, frees_queue);
    tow_queue_unlock(&client->queue);
    if (frees_queue)
        tow_task_wake(&client->drivers[0].task);
    return moved;
}

/* The target gathers short rows of a strided frame faster than they can be fetched. */
static bool is_fetchable(const struct tow_wire_client *client, const struct tow_op *op)
{
    const struct tow_plan *plan = op->plan;
    return client->fetch && !client->queue.unsettled && plan && op->direction == TOW_READ &&
           plan->bytes >= TOW_STREAMING_BYTES &&
           (!plan->key || plan->bytes >= (uint64_t)TOW_ROW_BYTES * plan->blocks);
}

unsigned tow_driver_work(struct tow_driver *driver)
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

bool tow_driver_is_needed(struct tow_driver *driver)
{
    return driver == driver->client->express ? driver->client->wants_express
                                             : tow_driver_work(driver);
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

static bool fetch(struct tow_wire_client *client, struct tow_op *op, const struct tow_slice *slice)
{
    uint64_t began_at = tow_paging_begin();
    if (!client->fetch(client, op, slice))
        return false;
    tow_meter_copied(op->meter, tow_paging_end(&client->fetch_paging, began_at, slice->bytes));
    tow_op_advance(op, slice->bytes);
    return true;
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
                      fetches ? FETCH_BLOCKS : tow_lane_reach(op));
    bool more = tow_queue_ready_ranks(&client->queue) & ~(unsigned)TOW_SMALL_RANKS;
    tow_queue_unlock(&client->queue);

    driver->starved = false;
    if (fetches && fetch(client, op, &slice)) {
        tow_queue_lock(&client->queue);
        tow_queue_return(&client->queue, op, ended);
        tow_queue_unlock(&client->queue);
        return;
    }
    driver->in_flight = true;
    uint64_t lane_number = (uint64_t)(driver - client->drivers);
    tow_lane_start(driver->lane, op, &slice,
                   op->plan ? 0 : tow_wire_next_serial() * TOW_LANES_MAX + lane_number);
    if (!tow_op_is_small(op))
        note_bulk(driver, more);
}

ssize_t tow_driver_send(struct tow_driver *driver, struct tow_chain *ended)
{
    unsigned ranks = tow_driver_work(driver);
    bool was_idle = tow_lane_count(driver->lane) == 0;
    if (ranks && tow_lane_has_room(driver->lane))
        start_slice(driver, ranks, ended);
    ssize_t moved = tow_lane_send(driver->lane);
    /* The first slice starts the clock. Later slices only fill buffers, which says nothing about
     * the peer. */
    if ((moved > 0 || was_idle) && tow_lane_count(driver->lane) == 1)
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
    tow_queue_lock(&driver->client->queue);
    if (status == TOW_OK) {
        tow_queue_set_connecting(&driver->client->queue, false);
        driver->client->has_complained = false;
    }
    tow_queue_unlock(&driver->client->queue);
    return status;
}

/* Says why a transfer is waiting, long before it times out. */
static void complain(struct tow_driver *driver)
{
    struct tow_wire_client *client = driver->client;
    if (!tow_dialer_is_slow(driver->dialer))
        return;
    tow_queue_lock(&client->queue);
    const struct tow_op *op = tow_queue_next_of(&client->queue, ~(1u << TOW_RANK_SIGNAL));
    bool is_due = op && client->queue.is_connecting && !client->has_complained;
    client->has_complained |= is_due;
    tow_queue_unlock(&client->queue);
    if (!is_due)
        return;
    tow_dialer_explain(driver->dialer);
    tow_log(TOW_LOG_WARN, "\"%.100s\" is still connecting to \"%s\": %s",
            client->services->identity.name, client->target->name, tow_last_error());
}

tow_status tow_driver_dial(struct tow_driver *driver)
{
    struct tow_wire_client *client = driver->client;
    tow_status status = TOW_OK;
    if (!driver->dialer) {
        if (!driver->lane && (driver->given_up || !tow_driver_is_needed(driver)))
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
    if (status == TOW_PENDING) {
        complain(driver);
        return status;
    }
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
