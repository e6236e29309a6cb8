/* The messages of the ring and TCP: frames to a target, or replies to an initiator. The first byte
 * says which, and the second how many bytes a call moves. */
#include "support/fuzz.h"

#include "agent/agent.h"
#include "engines/wire/lane.h"
#include "engines/wire/server.h"
#include "requests/request.h"

#include <errno.h>
#include <semaphore.h>
#include <sys/mman.h>

extern const struct tow_backend tow_tcp_backend;

static tow_agent *agent;
static char *open_page, *readable_page, *writable_page;
static char *scoped_page; /* its scope has the first half of each 64 bytes, and lets it be read */
static tow_scope *scope;
static struct tow_wire_server server;
static tow_request *requests[2];

static struct tow_stream stream;
static struct tow_reader input;
static size_t most;
static sem_t closed;

static tow_status open_stream(const struct tow_stream_kind *kind, int fd,
                              const struct tow_hello *hello, bool initiator,
                              struct tow_stream **out)
{
    *out = &stream;
    return TOW_OK;
}

static void close_stream(struct tow_stream *unused, struct tow_task *task)
{
    sem_post(&closed);
}

static ssize_t send_bytes(struct tow_stream *unused, const struct iovec *iov, size_t count)
{
    static char sink[65536];
    size_t size = tow_min(iov->iov_len, most * 64);
    require((uintptr_t)iov->iov_base - (uintptr_t)writable_page >= FUZZ_PAGE);
    size_t in_scope = (uintptr_t)iov->iov_base - (uintptr_t)scoped_page;
    require(in_scope >= FUZZ_PAGE || in_scope % 64 + size <= 32);
    memcpy(sink, iov->iov_base, size);
    return (ssize_t)size;
}

static ssize_t receive_bytes(struct tow_stream *unused, const struct iovec *iov, size_t count,
                             bool streaming)
{
    size_t size = tow_min(tow_min(iov->iov_len, most), input.size);
    require((uintptr_t)iov->iov_base - (uintptr_t)scoped_page >= FUZZ_PAGE);
    tow_get(&input, iov->iov_base, size);
    return size ? (ssize_t)size : -ECONNRESET;
}

static tow_status park(struct tow_stream *unused, struct tow_task *task, bool receiving,
                       bool sending)
{
    return TOW_OK;
}

static const struct tow_stream_kind kind = {.burst = 4096,
                                            .open = open_stream,
                                            .close = close_stream,
                                            .send = send_bytes,
                                            .receive = receive_bytes,
                                            .park = park};

static void seed(void)
{
    const char *pages[] = {open_page, readable_page, writable_page};
    for (uint64_t i = 0; i < 6; i++) {
        struct tow_writer out = {0};
        tow_put(&out, "\0\40", 2);
        struct tow_frame frame = {.kind = 1 + i % 2, .spans = 1, .bytes = 4, .after_fence = 1};
        struct tow_span span = {(uintptr_t)pages[i / 2], (i / 2 + 1) << TOW_SPAN_LENGTH_BITS | 4};
        tow_put(&out, &frame, sizeof(frame));
        tow_put(&out, &span, sizeof(span));
        tow_put(&out, "data", frame.kind == TOW_FRAME_WRITE ? 4 : 0);
        tow_put(&out, &(struct tow_frame){.kind = TOW_FRAME_NOTIFY, .bytes = 6}, sizeof(frame));
        tow_put(&out, "\2\0\0\0hi", 6);
        fuzz_seed(out.data, out.size);
        free(out.data);
    }
    for (uint64_t i = 0; i < 4; i++) {
        struct tow_writer out = {0};
        tow_put(&out, "\0\40", 2);
        struct tow_frame frame = {
            .kind = (1 + i % 2) | TOW_FRAME_STRIDED, .spans = 1, .bytes = 2400, .after_fence = 1};
        struct tow_strided_span span =
            i < 2 ? (struct tow_strided_span){{(uintptr_t)open_page, 1 << TOW_SPAN_LENGTH_BITS | 2},
                                              3,
                                              1200}
                  : (struct tow_strided_span){{(uintptr_t)scoped_page,
                                               (4 | TOW_SCOPED_SERIAL) << TOW_SPAN_LENGTH_BITS | 2},
                                              0,
                                              1200};
        tow_put(&out, &frame, sizeof(frame));
        tow_put(&out,
                i < 2 ? &agent->registry.scopes.whole_key
                      : tow_scopes_find(&agent->registry.scopes, 1)->keys,
                sizeof(struct tow_scope_key));
        tow_put(&out, &span, sizeof(span));
        tow_put(&out, readable_page, i % 2 ? frame.bytes : 0);
        fuzz_seed(out.data, out.size);
        free(out.data);
    }
    uint8_t replies[2 + 8 * sizeof(struct tow_reply)] = {1, 32};
    fuzz_seed(replies, sizeof(replies));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    agent = fuzz_agent("fuzzer", "tcp");
    open_page = fuzz_page(0, PROT_READ | PROT_WRITE);
    readable_page = fuzz_page(1, PROT_READ);
    writable_page = fuzz_page(2, PROT_READ | PROT_WRITE);
    tow_list *list = NULL;
    require(tow_register(agent, open_page, FUZZ_PAGE, 0) == TOW_OK &&
            tow_register(agent, readable_page, FUZZ_PAGE, 0) == TOW_OK &&
            tow_register(agent, writable_page, FUZZ_PAGE, TOW_REGISTER_NO_PEER_READ) == TOW_OK &&
            tow_peer_fence(agent, "peer", 0) == TOW_OK &&
            tow_list_create(TOW_MEM_HOST, &list) == TOW_OK &&
            tow_list_add_stride(list, (uintptr_t)open_page, 8, 0, FUZZ_PAGE - 8, 2) == TOW_OK);
    scoped_page = fuzz_page(3, PROT_READ | PROT_WRITE);
    tow_area area = {TOW_MEM_HOST, {(uintptr_t)scoped_page, 32}, &(tow_repeat){64, 64}, 1};
    require(tow_scope_create(agent, &area, 1, NULL, NULL, &scope) == TOW_OK);
    /* Inputs outlast a run, so the keys that they may hold are fixed. */
    memset(agent->registry.scopes.whole_key.secret, 1,
           sizeof(agent->registry.scopes.whole_key.secret));
    memset(tow_scopes_find(&agent->registry.scopes, 1)->keys->secret, 2,
           sizeof(agent->registry.scopes.whole_key.secret));
    for (int way = TOW_READ; way <= TOW_WRITE; way++)
        require(tow_request_create(agent, way, list, NULL, list, 0, &requests[way]) == TOW_OK);
    tow_list_destroy(list);
    tow_wire_server_init(&server, &agent->services, &kind, tow_tcp_backend.routes[1]);
    stream = (struct tow_stream){.kind = &kind, .fd = -1};
    sem_init(&closed, 0, 0);
    seed();
    return 0;
}

static void be_target(void)
{
    tow_wire_serve(&server, -1, &(struct tow_hello){.purpose = TOW_FOR_WIRE, .name = "peer"});
    while (sem_wait(&closed) != 0) {
    }
    for (tow_notification *one; tow_notification_take(agent, 0, &one) == TOW_OK;) {
        require(strcmp(one->sender, "peer") == 0);
        tow_notification_free(one);
    }
}

/* Each bit of `choices` picks a slice's direction, and the high ones which slices are abandoned. */
static void be_initiator(uint8_t choices)
{
    struct tow_lane *lane;
    require(tow_lane_create(&stream, &lane) == TOW_OK);
    for (unsigned i = 0; i < 4; i++) {
        tow_request *request = requests[choices >> (i + 1) & 1];
        struct tow_op *op = &request->job.op;
        op->plan = &request->plan;
        struct tow_slice slice = tow_plan_cut(op->plan, &(struct tow_position){0}, 64, 64);
        tow_lane_start(lane, op, &slice, 0);
        require(!(choices >> (i + 5) & 1) || tow_lane_abandon(lane, i));
        while (tow_lane_send(lane) > 0) {
        }
    }
    struct tow_flight landed;
    struct tow_reply reply;
    size_t answered = 0;
    while (tow_lane_receive(lane, &landed, &reply) > 0)
        answered += landed.kind != 0;
    require(answered + tow_lane_count(lane) == 4);
    tow_lane_destroy(lane, NULL);
    sem_wait(&closed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input = tow_reader_of(data, size);
    uint8_t choices = tow_get_u8(&input);
    most = 1 + (size_t)tow_get_u8(&input);
    if (choices & 1)
        be_initiator(choices);
    else
        be_target();
    return 0;
}
