#include "backends/ucx/worker.h"

#include "backends/ucx/packed.h"
#include "backends/ucx/resources.h"
#include "base/os.h"
#include "base/patience.h"
#include "spi/op.h"

#include <ctype.h>
#include <sys/epoll.h>

#define LINGER_NS (200 * TOW_MS)

enum {
    PROGRESS_ROUNDS = 32
};

/* The lock has just been taken. */
static void enter_gpu(struct tow_ucx_worker *worker)
{
    void *gpu = worker->context->main->gpu;
    worker->is_on_gpu = gpu && tow_gpu()->enter(gpu, &worker->visit) == TOW_OK;
}

void tow_ucx_worker_lock(struct tow_ucx_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    enter_gpu(worker);
}

static bool try_lock(struct tow_ucx_worker *worker)
{
    if (pthread_mutex_trylock(&worker->lock) != 0)
        return false;
    enter_gpu(worker);
    return true;
}

void tow_ucx_worker_unlock(struct tow_ucx_worker *worker)
{
    if (worker->is_on_gpu)
        tow_gpu()->leave(&worker->visit);
    pthread_mutex_unlock(&worker->lock);
}

static bool make_progress(struct tow_ucx_worker *leader)
{
    bool any = false;
    for (struct tow_ucx_worker *one = leader; one; one = one->next)
        any |= one->handle && tow_ucp.worker_progress(one->handle);
    return any;
}

static bool run_round(struct tow_ucx_worker *worker, struct tow_chain *ended)
{
    unsigned rounds = 0;
    while (rounds < PROGRESS_ROUNDS && make_progress(worker))
        rounds++;
    worker->due = TOW_NEVER;
    return worker->role->tend(worker, ended, &worker->due) || rounds;
}

static bool run_round_and_unlock(struct tow_ucx_worker *worker)
{
    TOW_CHAIN(ended);
    bool busy = run_round(worker, &ended);
    tow_ucx_worker_unlock(worker);
    tow_ops_complete(&ended);
    return busy;
}

static enum tow_step step(struct tow_task *task)
{
    struct tow_ucx_worker *worker = TOW_CONTAINER(task, struct tow_ucx_worker, task);
    if (worker->wanted)
        return TOW_STEP_POLL;
    tow_ucx_worker_lock(worker);
    return run_round_and_unlock(worker) ? TOW_STEP_BUSY : TOW_STEP_POLL;
}

/* A device need not signal what it had completed before it was armed, and UCX does not look. */
static ucs_status_t arm(struct tow_ucx_worker *worker)
{
    ucs_status_t result = tow_ucp.worker_arm(worker->handle);
    return result == UCS_OK && tow_ucp.worker_progress(worker->handle) ? UCS_ERR_BUSY : result;
}

/* Has the leader's task woken when the worker has work, if need be by lowering `*due`. Returns
 * false if it has work already. */
static bool await_work(struct tow_ucx_worker *worker, uint64_t now, uint64_t *due)
{
    ucs_status_t armed = worker->handle ? arm(worker) : UCS_OK;
    if (armed == UCS_ERR_BUSY)
        return false;
    if (worker->handle && (armed != UCS_OK ||
                           tow_task_await_fd(&worker->leader->task, worker->fd, EPOLLIN) != TOW_OK))
        *due = tow_min(*due, now + TOW_MS);
    return true;
}

static bool is_sending(const struct tow_ucx_worker *leader)
{
    while (leader && tow_chain_empty(&leader->parcels.under_way))
        leader = leader->next;
    return leader;
}

static bool park(struct tow_task *task)
{
    struct tow_ucx_worker *worker = TOW_CONTAINER(task, struct tow_ucx_worker, task);
    tow_ucx_worker_lock(worker);
    uint64_t now = tow_now(), due = worker->due;
    bool is_quiet = true;
    for (struct tow_ucx_worker *one = worker; one && is_quiet; one = one->next)
        is_quiet = await_work(one, now, &due);
    /* Not every transport signals that there is room to send again. */
    if (is_sending(worker))
        due = tow_min(due, now + TOW_MS);
    if (is_quiet && due != worker->timer)
        tow_task_wake_at(task, worker->timer = due);
    tow_ucx_worker_unlock(worker);
    return is_quiet && due > now;
}

/* Each round looks at what is due, so a worker that is polled needs no timer. */
static void rest(struct tow_task *task)
{
}

bool tow_ucx_worker_help(struct tow_ucx_worker *worker)
{
    tow_task_help_begin(&worker->task);
    bool busy = !worker->wanted && try_lock(worker) && run_round_and_unlock(worker);
    /* This round may have used up the event that the sleeping task was armed for. */
    tow_task_defer(&worker->task);
    if (busy)
        tow_task_help_end(&worker->task);
    return busy;
}

void tow_ucx_worker_enter(struct tow_ucx_worker *worker)
{
    worker->wanted++;
    tow_ucx_worker_lock(worker);
    worker->wanted--;
}

void tow_ucx_worker_leave(struct tow_ucx_worker *worker)
{
    tow_ucx_worker_unlock(worker);
    tow_task_hand_over(&worker->task);
}

void tow_ucx_worker_init(struct tow_ucx_worker *worker, struct tow_ucx_context *context,
                         const struct tow_ucx_role *role)
{
    *worker = (struct tow_ucx_worker){.context = context,
                                      .role = role,
                                      .leader = worker,
                                      .fd = -1,
                                      .due = TOW_NEVER,
                                      .timer = TOW_NEVER};
    pthread_mutex_init(&worker->lock, NULL);
    tow_chain_init(&worker->parcels.under_way);
    tow_task_init(&worker->task, context->services->loop, &context->main->ref, step, park);
    worker->task.rest = rest;
}

static ucs_status_t receive(void *arg, const void *header, size_t header_size, void *data,
                            size_t size, const ucp_am_recv_param_t *param)
{
    struct tow_ucx_worker *worker = arg;
    struct tow_ucx_message message = {.payload = tow_reader_of(data, size)};
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        return UCS_ERR_UNSUPPORTED;
    if (header_size == sizeof(message.header) &&
        (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP)) {
        memcpy(&message.header, header, header_size);
        message.reply = param->reply_ep;
    }
    if (message.reply || header_size == 0)
        worker->role->receive(worker, &message);
    return UCS_OK;
}

static ucs_status_t listen_for(struct tow_ucx_worker *worker, unsigned id)
{
    const ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                          UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                          UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                            .id = id,
                                            .cb = receive,
                                            .arg = worker};
    return tow_ucp.worker_set_am_recv_handler(worker->handle, &handler);
}

static ucs_status_t learn_address(struct tow_ucx_worker *worker)
{
    ucp_worker_attr_t about = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS |
                                             UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    ucs_status_t result = tow_ucp.worker_query(worker->handle, &about);
    if (result != UCS_OK)
        return result;
    worker->frame_size =
        (tow_max(about.max_am_header, 1024) - sizeof(struct tow_rma_header) - 1) & ~UINT64_C(63);
    tow_put(&worker->address, about.address, about.address_length);
    tow_ucp.worker_release_address(worker->handle, about.address);
    return worker->address.failed ? UCS_ERR_NO_MEMORY : UCS_OK;
}

/* Checks a new worker, which with many devices may have taken more descriptors than expected. */
static tow_status vet(struct tow_ucx_worker *worker)
{
    struct tow_reader address = tow_ucx_worker_address(worker);
    if (!tow_ucx_address_is_whole(address))
        return tow_fail(
            TOW_ERR_UNSUPPORTED,
            "UCX's address has no device or an unknown format, as it has with UCX_UNIFIED_MODE");
    worker->transports = tow_ucx_address_transports(address);
    tow_status status = tow_ucx_need_descriptors(TOW_UCX_SOCKET_DESCRIPTORS, "a new UCX worker");
    return status == TOW_OK ? tow_ucx_exposure_check(&worker->context->exposure, address) : status;
}

static tow_status create(struct tow_ucx_worker *worker)
{
    tow_status status = tow_ucx_need_descriptors(TOW_UCX_WORKER_DESCRIPTORS, "a UCX worker");
    if (status == TOW_OK)
        status = tow_ucx_need_lockable(worker->context->handle);
    if (status != TOW_OK)
        return status;
    const ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_worker_h handle = NULL;
    ucs_status_t result = tow_ucp.worker_create(worker->context->handle, &params, &handle);
    if (result == UCS_OK) {
        worker->handle = handle;
        result = tow_ucp.worker_get_efd(handle, &worker->fd);
    }
    if (result == UCS_OK)
        result = tow_ucx_parcels_open(&worker->parcels);
    if (result == UCS_OK)
        result = listen_for(worker, TOW_UCX_AM_NIXL);
    if (result == UCS_OK)
        result = listen_for(worker, TOW_UCX_AM_TOWLINE);
    if (result == UCS_OK)
        result = learn_address(worker);
    status = result == UCS_OK ? vet(worker)
                              : tow_fail(TOW_ERR_IO, "UCX cannot create a worker: %s",
                                         tow_ucp.status_string(result));
    if (status != TOW_OK)
        tow_ucx_worker_close(worker);
    return status;
}

tow_status tow_ucx_worker_open(struct tow_ucx_worker *worker)
{
    worker->opened_at = TOW_NEVER;
    tow_status status = create(worker);
    worker->opened_at = tow_now();
    return status;
}

void tow_ucx_worker_follow(struct tow_ucx_worker *worker, struct tow_ucx_worker *leader)
{
    worker->leader = leader;
    worker->next = leader->next;
    leader->next = worker;
}

void tow_ucx_worker_linger(struct tow_ucx_worker *worker, struct tow_chain *ended)
{
    struct tow_patience patience = tow_patience_start(LINGER_NS, tow_now());
    for (unsigned rounds = 0; !tow_patience_spent(&patience, tow_now());) {
        if (run_round(worker, ended))
            continue;
        if (!is_sending(worker) && worker->due == TOW_NEVER)
            break;
        tow_backoff(&rounds);
    }
}

void tow_ucx_worker_close(struct tow_ucx_worker *worker)
{
    if (worker->fd >= 0)
        tow_task_forget_fd(&worker->task, worker->fd);
    if (worker->handle)
        tow_ucp.worker_destroy(worker->handle);
    tow_ucx_parcels_close(&worker->parcels);
    free(worker->address.data);
    worker->address = (struct tow_writer){0};
    worker->handle = NULL;
    worker->fd = -1;
}

static void note_failure(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    struct tow_ucx_connection *connection = arg;
    connection->failure = status;
    if (connection->failed)
        connection->failed(connection);
}

tow_status tow_ucx_worker_check_room(const struct tow_ucx_worker *worker)
{
    if (!(worker->transports & TOW_UCX_TCP))
        return TOW_OK;
    return tow_ucx_need_descriptors(TOW_UCX_SOCKET_DESCRIPTORS, "a connection over UCX's TCP");
}

/* UCP has no call for this. But it keeps its counters in a tree of virtual files, which it fills
 * whether or not the tree is mounted. */
uint64_t tow_ucx_count_endpoints(const struct tow_ucx_worker *worker)
{
    ucp_context_attr_t context = {.field_mask = UCP_ATTR_FIELD_NAME};
    ucp_worker_attr_t about = {.field_mask = UCP_WORKER_ATTR_FIELD_NAME};
    if (!tow_ucp.read_file || tow_ucp.context_query(worker->context->handle, &context) != UCS_OK ||
        tow_ucp.worker_query(worker->handle, &about) != UCS_OK)
        return UINT64_MAX;
    char path[sizeof(context.name) + sizeof(about.name) + 40];
    snprintf(path, sizeof(path), "/ucp/context/%s/worker/%s/num_all_eps", context.name, about.name);
    uint64_t text[16], count = UINT64_MAX; /* room for a ucs_string_buffer_t of any version */
    tow_ucp.text_init(text);
    if (tow_ucp.read_file(path, text) == UCS_OK && isdigit((unsigned char)*tow_ucp.text_of(text)))
        count = strtoull(tow_ucp.text_of(text), NULL, 10);
    tow_ucp.text_cleanup(text);
    return count;
}

tow_status tow_ucx_connect(struct tow_ucx_worker *worker, const void *address,
                           struct tow_ucx_connection *connection)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address,
        .err_mode = worker->context->handles_errors ? UCP_ERR_HANDLING_MODE_PEER
                                                    : UCP_ERR_HANDLING_MODE_NONE,
        .err_handler = {note_failure, connection}};
    connection->failure = UCS_OK;
    ucs_status_t result = tow_ucp.ep_create(worker->handle, &params, &connection->ep);
    if (result == UCS_OK)
        return TOW_OK;
    connection->ep = NULL;
    return tow_fail(TOW_ERR_PEER_LOST, "UCX cannot connect: %s", tow_ucp.status_string(result));
}

void tow_ucx_disconnect(struct tow_ucx_worker *worker, struct tow_ucx_connection *connection,
                        bool force)
{
    tow_ucx_close_ep(&worker->parcels, connection->ep, force);
    connection->ep = NULL;
}

tow_status tow_ucx_fail_connection(ucs_status_t result)
{
    return tow_fail(result == UCS_ERR_NO_MEMORY ? TOW_ERR_NO_MEMORY : TOW_ERR_PEER_LOST,
                    "the connection failed: %s", tow_ucp.status_string(result));
}
