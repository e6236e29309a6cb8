/* The ucx backend talks to itself over a stand-in for UCX. The input is a script that posts ops,
 * damages, drops and forges the messages between the two ends, and offers addresses and keys. */
#include "backends/ucx/ucx.h"
#include "backends/ucx/packed.h"
#include "backends/ucx/worker.h"
#include "engines/rma/lineup.h"
#include "schedule/preamble.h"
#include "towline/log.h"

#include <stdlib.h>
#include <string.h>

enum {
    TARGET,
    INITIATOR,
    OPS = 4,
    QUEUE = 256,
    REGION_SIZE = 8192
};

struct message {
    int to;
    size_t header_size, size;
    uint8_t *bytes; /* the header, then the payload */
};

/* Stands for a worker and for its one endpoint. */
struct end {
    struct tow_rma_worker *worker;
    ucp_am_recv_callback_t receive;
    ucp_err_handler_t on_error;
};

static struct world {
    struct end ends[2];
    ucp_generic_dt_ops_t packer;
    struct message queue[QUEUE];
    size_t first, last;
    uint64_t session;
    struct tow_fence fence;

    void *instance;
    struct tow_region *own[2]; /* the initiator's region and the target's */
    struct tow_region *remote; /* the initiator's view of the target's region */
    struct tow_region *sides[2];
    struct tow_run runs[2];
    struct tow_runs lists[2];
    struct tow_plan plan;
    struct tow_op ops[OPS];
    struct tow_endpoint *endpoint;
    struct tow_path path;
} world;

/* The smallest whole address has one device with no interface. The smallest key has no part. */
static uint8_t least_address[11] = {[9] = 0x80, [10] = 0x80}, least_key[9];

static void require(bool condition)
{
    if (!condition)
        abort();
}

/* The copy has the exact size, so that the sanitiser sees a read past the end. */
static uint8_t *copy_of(struct tow_reader bytes)
{
    uint8_t *copy = malloc(bytes.size ? bytes.size : 1);
    require(copy);
    tow_get(&bytes, copy, bytes.size);
    return copy;
}

/* ---- The stand-in ---- */

static ucs_status_t config_read(const char *prefix, const char *file, ucp_config_t **config)
{
    *config = NULL;
    return UCS_OK;
}

static ucs_status_t config_modify(ucp_config_t *config, const char *name, const char *value)
{
    return UCS_OK;
}

/* A setting that is not printed counts as "all". */
static void config_print(const ucp_config_t *config, FILE *stream, const char *title,
                         ucs_config_print_flags_t flags)
{
}

static void config_release(ucp_config_t *config)
{
}

static ucs_status_t init_version(unsigned major, unsigned minor, const ucp_params_t *params,
                                 const ucp_config_t *config, ucp_context_h *context)
{
    *context = NULL;
    return UCS_OK;
}

static ucs_status_t context_query(ucp_context_h context, ucp_context_attr_t *about)
{
    about->thread_mode = UCS_THREAD_MODE_MULTI;
    return UCS_OK;
}

static ucs_status_t worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                                  ucp_worker_h *worker)
{
    *worker = (ucp_worker_h)&world.ends[world.ends[TARGET].worker ? INITIATOR : TARGET];
    return UCS_OK;
}

static void worker_destroy(ucp_worker_h worker)
{
    *(struct end *)worker = (struct end){0};
}

static ucs_status_t worker_query(ucp_worker_h worker, ucp_worker_attr_t *about)
{
    about->address = (ucp_address_t *)least_address;
    about->address_length = sizeof(least_address);
    return UCS_OK;
}

static void worker_release_address(ucp_worker_h worker, ucp_address_t *address)
{
}

static ucs_status_t worker_get_efd(ucp_worker_h worker, int *fd)
{
    *fd = -1;
    return UCS_OK;
}

static unsigned worker_progress(ucp_worker_h worker)
{
    return 0;
}

static ucs_status_t set_handler(ucp_worker_h worker, const ucp_am_handler_param_t *handler)
{
    *(struct end *)worker = (struct end){handler->arg, handler->cb};
    return UCS_OK;
}

static ucs_status_t ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep)
{
    ((struct end *)worker)->on_error = params->err_handler;
    *ep = (ucp_ep_h)worker;
    return UCS_OK;
}

static ucs_status_ptr_t ep_close(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ((struct end *)ep)->on_error.cb = NULL;
    return NULL;
}

static ucs_status_t rkey_unpack(ucp_ep_h ep, const void *packed, ucp_rkey_h *rkey)
{
    *rkey = NULL;
    return UCS_OK;
}

static void rkey_destroy(ucp_rkey_h rkey)
{
}

static ucs_status_t rkey_pack(ucp_context_h context, ucp_mem_h memory, void **packed, size_t *size)
{
    *size = sizeof(least_key);
    *packed = copy_of(tow_reader_of(least_key, *size));
    return UCS_OK;
}

static ucs_status_t mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                            ucp_mem_h *memory)
{
    *memory = NULL;
    return UCS_OK;
}

static ucs_status_t dt_create(const ucp_generic_dt_ops_t *ops, void *arg, ucp_datatype_t *type)
{
    world.packer = *ops;
    return UCS_OK;
}

static ucs_status_ptr_t am_send(ucp_ep_h ep, unsigned id, const void *header, size_t header_size,
                                const void *parcel, size_t count, const ucp_request_param_t *param)
{
    if (world.last - world.first == QUEUE)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY); /* NOLINT(performance-no-int-to-ptr) */
    void *packing = world.packer.start_pack(NULL, parcel, count);
    size_t size = header_size + world.packer.packed_size(packing);
    struct message message = {(struct end *)ep == world.ends, header_size, size, malloc(size)};
    require(message.bytes && header_size == sizeof(struct tow_rma_header));
    memcpy(message.bytes, header, header_size);
    for (size_t at = header_size; at < size;)
        at += world.packer.pack(packing, at - header_size, message.bytes + at,
                                tow_min(size - at, 500));
    if (message.to == TARGET)
        world.session = ((const struct tow_rma_header *)header)->session;
    world.queue[world.last++ % QUEUE] = message;
    return NULL;
}

static const char *status_string(ucs_status_t status)
{
    return "a failure";
}

static const struct tow_libucp stand_in = {
    .config_read = config_read,
    .config_modify = config_modify,
    .config_print = config_print,
    .config_release = config_release,
    .init_version = init_version,
    .context_query = context_query,
    .worker_create = worker_create,
    .worker_destroy = worker_destroy,
    .worker_query = worker_query,
    .worker_release_address = worker_release_address,
    .worker_get_efd = worker_get_efd,
    .worker_progress = worker_progress,
    .worker_set_am_recv_handler = set_handler,
    .ep_create = ep_create,
    .ep_close_nbx = ep_close,
    .ep_rkey_unpack = rkey_unpack,
    .rkey_destroy = rkey_destroy,
    .rkey_pack = rkey_pack,
    .rkey_buffer_release = free,
    .mem_map = mem_map,
    .am_send_nbx = am_send,
    .dt_create_generic = dt_create,
    .status_string = status_string,
    .minor_version = 13,
};

/* ---- The agent around the backend ---- */

static uint64_t hold_regions(struct tow_services *services)
{
    return 0;
}

static void release_regions(struct tow_services *services)
{
}

static struct tow_fence fence_of(struct tow_services *services, const char *name)
{
    return world.fence;
}

static tow_status deliver(struct tow_services *services, const char *sender, const void *batch,
                          size_t size, void (*acknowledge)(void *), void *arg)
{
    require(strlen(sender) <= TOW_NAME_MAX);
    free(copy_of(tow_reader_of(batch, size)));
    if (acknowledge)
        acknowledge(arg);
    return TOW_OK;
}

/* Each is allocated, so that the sanitiser sees one that is used once closed, or never closed. */
static struct tow_served *open_served(struct tow_services *services, const char *name,
                                      const struct tow_route *route)
{
    struct tow_served *served = calloc(1, sizeof(*served));
    require(served && strlen(name) <= TOW_NAME_MAX);
    return served;
}

static void close_served(struct tow_served *served)
{
    free(served);
}

static struct tow_settings settings = {.connections = 2};
static struct tow_services agent = {.identity = {.name = "fuzzer"},
                                    .settings = &settings,
                                    .named = 1u << TOW_UCX_ID,
                                    .hold_regions = hold_regions,
                                    .release_regions = release_regions,
                                    .fence_of = fence_of,
                                    .deliver = deliver,
                                    .open_served = open_served,
                                    .close_served = close_served};

static struct tow_region *new_region(void)
{
    struct tow_region *region = calloc(1, sizeof(*region) + TOW_BACKENDS_MAX * sizeof(void *));
    require(region);
    tow_ref_init(&region->ref, NULL); /* close_world() frees it */
    return region;
}

static void add_region(size_t side, uint8_t denies)
{
    struct tow_region *region = world.own[side];
    uint64_t start = (uintptr_t)calloc(1, REGION_SIZE);
    require(start);
    region->range = (struct tow_range){.start = start, .end = start + REGION_SIZE};
    region->serial = side + 1;
    region->facts.writable = true;
    region->denies = denies;
    require(tow_ucx_backend.domain.prepare(world.instance, region, &region->keys[TOW_UCX_ID]) ==
            TOW_OK);
    require(tow_ucx_backend.domain.add(world.instance, region, &region->keys[TOW_UCX_ID]) ==
            TOW_OK);
    world.runs[side] = (struct tow_run){start + REGION_SIZE - 3900, 900, 1000, .count = 4};
    world.lists[side] = (struct tow_runs){.at = &world.runs[side], .count = 1, .blocks = 4};
    *(side ? &world.plan.remote : &world.plan.local) = (struct tow_side){
        .runs = &world.lists[side], .regions = &world.sides[side], .region_count = 1};
}

static void open_world(uint8_t denies)
{
    const struct tow_backend *backend = &tow_ucx_backend;
    world = (struct world){.plan = {.blocks = 4, .bytes = 3600, .block_length = 900}};
    world.sides[0] = world.own[0] = new_region();
    world.own[1] = new_region();
    world.sides[1] = world.remote = new_region();
    require(backend->open(&agent, &(struct tow_ucx_settings){0}, &world.instance) == TOW_OK);
    add_region(0, 0);
    add_region(1, denies);
    world.remote->serial = world.own[1]->serial;
    require(backend->domain.unpack(tow_reader_of(least_key, sizeof(least_key)), world.remote,
                                   &world.remote->keys[TOW_UCX_ID]) == TOW_OK);
    struct tow_writer address = {0};
    backend->address(world.instance, &address);
    require(backend->connect(world.instance, &agent.identity,
                             tow_reader_of(address.data, address.size), &world.endpoint) == TOW_OK);
    free(address.data);
    tow_ucx_route.attach(world.endpoint, &world.path);
}

static void run_both_ends(void)
{
    for (int round = 0; round < 3; round++) {
        world.path.data->ops->help(world.path.data);
        for (size_t i = 0; i < TOW_COUNT(world.ends); i++) {
            if (world.ends[i].worker)
                tow_rma_worker_help(world.ends[i].worker);
        }
    }
}

static void break_connection(struct end *end)
{
    if (end->on_error.cb)
        end->on_error.cb(end->on_error.arg, (ucp_ep_h)end, UCS_ERR_CONNECTION_RESET);
}

static void cancel(struct tow_op *op)
{
    op->abort = TOW_ERR_CANCELED;
    world.path.data->ops->stop(world.path.data, op);
}

/* Whatever came before, every op must end and every connection be given back. */
static void close_world(void)
{
    const struct tow_backend *backend = &tow_ucx_backend;
    for (size_t i = 0; i < OPS; i++)
        cancel(&world.ops[i]);
    run_both_ends();
    break_connection(&world.ends[INITIATOR]);
    run_both_ends();
    for (size_t i = 0; i < OPS; i++)
        require(!world.ops[i].complete);
    backend->disconnect(world.endpoint);
    run_both_ends();
    for (size_t side = 0; side < 2; side++) {
        backend->domain.remove(world.instance, world.own[side]->keys[TOW_UCX_ID]);
        backend->domain.dispose(world.instance, world.own[side]->keys[TOW_UCX_ID]);
    }
    backend->close(world.instance);
    tow_ref_put(&world.endpoint->ref);
    backend->domain.release(world.remote->keys[TOW_UCX_ID]);
    require(agent.connections == 0);
    const char *bytes = tow_pointer(world.own[1]->range.start);
    for (size_t i = 0; (world.own[1]->denies & TOW_NO_WRITE) && i < REGION_SIZE; i++)
        require(!bytes[i]);
    for (size_t side = 0; side < 2; side++)
        free(tow_pointer(world.own[side]->range.start));
    free(world.own[0]);
    free(world.own[1]);
    free(world.remote);
    while (world.first != world.last)
        free(world.queue[world.first++ % QUEUE].bytes);
}

/* ---- The script ---- */

static void complete(struct tow_op *op)
{
    op->complete = NULL;
}

static void post(uint8_t choice)
{
    static const struct {
        struct tow_preamble preamble;
        struct tow_dismissal dismissal;
    } errand = {{TOW_PREAMBLE_MARK, sizeof(errand), .suspect = 1, .dismissals = 1}, {1, 1}};
    struct tow_op *op = &world.ops[choice % OPS];
    if (op->complete) {
        cancel(op);
        return;
    }
    *op = (struct tow_op){.plan = choice & 4 ? NULL : &world.plan,
                          .direction = choice & 8 ? TOW_READ : TOW_WRITE,
                          .batch = "\1\0\0\0x",
                          .batch_size = choice & 8 ? 0 : 5,
                          .after_fence = choice >> 6,
                          .complete = complete};
    if (!op->plan && (choice & 16)) {
        op->batch = &errand;
        op->batch_size = sizeof(errand);
    }
    memset(tow_pointer(world.own[0]->range.start), 1, REGION_SIZE);
    tow_chain_init(&op->node);
    world.path.data->ops->submit(world.path.data, op);
}

static void hand_in(int to, const void *header, size_t header_size, struct tow_reader payload)
{
    struct end *end = &world.ends[to];
    const ucp_am_recv_param_t param = {UCP_AM_RECV_ATTR_FIELD_REPLY_EP, (ucp_ep_h)end};
    uint8_t *bytes = copy_of(payload);
    if (end->worker)
        end->receive(end->worker, header, header_size, bytes, payload.size, &param);
    free(bytes);
}

static size_t get_u16(struct tow_reader *in)
{
    size_t low = tow_get_u8(in);
    return low | (size_t)tow_get_u8(in) << 8;
}

static struct tow_reader get_bytes(struct tow_reader *in)
{
    size_t size = get_u16(in);
    return tow_get_part(in, tow_min(size, in->size));
}

enum fate {
    PASS,
    ALTER,
    CUT,
    REPEAT,
    DROP,
    STRIPE,
    FATES
};

/* Makes a greeting that of a striper's link. Its address is at its end. */
static void stripe(struct message *message, uint8_t choice)
{
    struct tow_rma_header header;
    memcpy(&header, message->bytes, sizeof(header));
    if (header.verb != TOW_RMA_HELLO)
        return;
    header.status |= TOW_RMA_STRIPED;
    struct tow_writer out = {0};
    tow_put(&out, &header, sizeof(header));
    tow_put(&out, message->bytes + sizeof(header),
            message->size - sizeof(header) - sizeof(least_address));
    tow_put(&out, &(struct tow_rma_origin){.link = choice >> 2, .generation = choice & 3},
            sizeof(struct tow_rma_origin));
    tow_put(&out, least_address, sizeof(least_address));
    require(!out.failed);
    free(message->bytes);
    message->bytes = out.data;
    message->size = out.size;
}

static void carry(enum fate fate, struct tow_reader *in)
{
    if (world.first == world.last)
        return;
    struct message message = world.queue[world.first++ % QUEUE];
    if (fate == STRIPE)
        stripe(&message, tow_get_u8(in));
    struct tow_reader payload =
        tow_reader_of(message.bytes + message.header_size, message.size - message.header_size);
    if (fate == ALTER) {
        size_t at = get_u16(in) % message.size;
        for (size_t left = tow_get_u8(in) % 32 + 1; left && at < message.size; left--)
            message.bytes[at++] ^= tow_get_u8(in);
    }
    if (fate == CUT)
        payload.size = get_u16(in) % (payload.size + 1);
    for (int times = fate == DROP ? 0 : 1 + (fate == REPEAT); times; times--)
        hand_in(message.to, message.bytes, message.header_size, payload);
    free(message.bytes);
}

/* A message with no header is a notification from NIXL. */
static void forge(uint8_t choice, struct tow_reader *in)
{
    struct tow_rma_header header = {.verb = choice >> 3, .session = world.session};
    header.status = (int32_t)tow_get_u32(in);
    header.number = tow_get_u64(in);
    header.session += choice >> 2 & 1;
    hand_in(choice & 1, &header, choice & 2 ? 0 : sizeof(header), get_bytes(in));
}

static void parse(struct tow_reader given)
{
    uint8_t *bytes = copy_of(given);
    struct tow_reader in = tow_reader_of(bytes, given.size);
    const struct tow_identity nixl = {.name = "other", .is_nixl = true};
    struct tow_endpoint *endpoint;
    void *key;
    if (tow_ucx_backend.connect(world.instance, given.size & 1 ? &nixl : &agent.identity, in,
                                &endpoint) == TOW_OK)
        tow_ref_put(&endpoint->ref);
    if (tow_ucx_backend.domain.unpack(in, world.remote, &key) == TOW_OK) {
        tow_ucx_backend.domain.release(key);
        in.size = tow_ucx_rkey_trim(bytes, in.size);
        require(tow_ucx_rkey_is_whole(in));
    }
    free(bytes);
}

/* Offers the bytes as the entries of a lineup, after a sound address. */
static void parse_lineup(struct tow_reader entries)
{
    struct tow_writer out = {0};
    tow_put_u8(&out, true);
    tow_put(&out, least_address, sizeof(least_address));
    size_t start = out.size;
    tow_put(&out, entries.data, entries.size);
    tow_rma_lineup_end(&out, start);
    struct tow_reader whole = tow_reader_of(out.data, out.size);
    uint8_t *bytes = copy_of(whole);
    struct tow_endpoint *endpoint;
    if (tow_ucx_backend.connect(world.instance, &agent.identity, tow_reader_of(bytes, whole.size),
                                &endpoint) == TOW_OK)
        tow_ref_put(&endpoint->ref);
    free(bytes);
    free(out.data);
}

static void take_step(struct tow_reader *in)
{
    uint8_t step = tow_get_u8(in) % 8, choice = tow_get_u8(in);
    if (step == 0) {
        post(choice);
    } else if (step == 1) {
        forge(choice, in);
    } else if (step == 2) {
        (choice & 1 ? parse_lineup : parse)(get_bytes(in));
    } else if (step == 3) {
        world.fence.number = choice & 1 ? TOW_FENCE_HELD : choice >> 6;
        tow_ucx_backend.one_sided.fence(world.instance, agent.identity.name);
    } else if (step == 4) {
        break_connection(&world.ends[INITIATOR]);
    } else {
        carry(step == 5 ? (enum fate)(choice % FATES) : PASS, in);
    }
    run_both_ends();
}

static void ignore(void *unused, tow_log_level level, const char *line)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!agent.loop) {
        tow_ucp = stand_in;
        tow_log_set_handler(ignore, NULL);
        require(tow_loop_create(1, &agent.loop) == TOW_OK);
        tow_loop_stop(agent.loop); /* so that all happens on this thread */
    }
    struct tow_reader in = tow_reader_of(data, size);
    open_world(tow_get_u8(&in) % 4);
    for (int steps = 0; in.size && !in.failed && steps < 256; steps++)
        take_step(&in);
    close_world();
    return 0;
}
