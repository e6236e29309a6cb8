/* A peer on the same host that writes anything into shared memory and the socket beside it. The
 * first byte picks the victim: a ring, the initiator of one-sided copies, or their owner. */
#include "support/fuzz.h"

#include "agent/agent.h"
#include "backends/shm/grantee.h"
#include "backends/shm/grants.h"
#include "backends/shm/shm.h"

#include <sys/mman.h>
#include <unistd.h>

static tow_agent *agent;
static struct tow_services
    idle_services; /* its loop has stopped, so steps happen only when we make them */
static struct tow_grantor grantor;
static const struct tow_route *const routes[TOW_COPY_ROUTES] = {&tow_map_route, &tow_cuda_ipc_route,
                                                                &tow_cma_route, &tow_ring_route};
static struct tow_region *owned;
static struct tow_ref immortal;
static char *page;

static int files[3]; /* grants, hazards, data */
static struct tow_grants *grants;
static struct tow_hazards *hazards;

/* The two tables arrive, a file is announced, wanted and sent, and then bytes are copied. */
static void seed_a_direct_copy(uint8_t head, uint8_t more_rows)
{
    const uint8_t steps[][17] = {
        {0, TOW_GRANTS, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0},
        {1, TOW_HAZARD_PAGE, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0},
        {5, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0},
        {7, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, head, 0, TOW_READ, 0, more_rows},
        {2, TOW_FILE, 0, 1, 0, 32, 0, 0, 0, 0, 0, 0, 1},
        {7, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, head, 0, TOW_READ, 0, more_rows},
    };
    struct tow_writer out = {0};
    tow_put_u8(&out, 2);
    for (size_t i = 0; i < TOW_COUNT(steps); i++)
        tow_put(&out, steps[i], steps[i][0] == 7 ? 17 : 13);
    fuzz_seed(out.data, out.size);
    free(out.data);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    agent = fuzz_agent("fuzzer", "none");
    page = fuzz_page(0, PROT_READ | PROT_WRITE);
    idle_services.settings = &agent->settings.common;
    tow_ref_init(&immortal, NULL);
    owned = tow_region_create(TOW_MEM_HOST, &(tow_block){(uintptr_t)page, FUZZ_PAGE});
    require(tow_loop_create(1, &idle_services.loop) == TOW_OK &&
            tow_grantor_init(&grantor, &agent->services, routes, TOW_HOST_BIT, true) == TOW_OK &&
            tow_grant_add(&grantor, owned, &owned->keys[TOW_SHM_ID]) == TOW_OK &&
            tow_memfd_create("grants", sizeof(*grants), 0, &files[0]) == TOW_OK &&
            tow_memfd_create("hazards", sizeof(*hazards), 0, &files[1]) == TOW_OK &&
            tow_memfd_create("data", 2 * FUZZ_PAGE, 0, &files[2]) == TOW_OK &&
            tow_map_shared(files[0], sizeof(*grants), true, (void **)&grants) == TOW_OK &&
            tow_map_shared(files[1], sizeof(*hazards), true, (void **)&hazards) == TOW_OK);
    tow_loop_stop(idle_services.loop);
    seed_a_direct_copy(0, 0);
    seed_a_direct_copy(1, 0);
    seed_a_direct_copy(0, 7);
    for (uint8_t victim = 0; victim < 4; victim++)
        fuzz_seed((uint8_t[256]){victim}, 256);
    return 0;
}

static void scribble(struct tow_reader *in, void *memory, size_t size)
{
    size_t word = tow_get_u32(in) % (size / sizeof(uint64_t));
    atomic_store((_Atomic uint64_t *)memory + word, tow_get_u64(in));
}

static int receive_descriptor(int socket)
{
    struct tow_grant_message message;
    int fd = -1;
    tow_message_receive(socket, &message, sizeof(message), &fd);
    return fd;
}

static void fuzz_ring(struct tow_reader *in, int ends[2], bool initiator)
{
    struct tow_stream *stream, *maker = NULL;
    struct tow_task task;
    const struct tow_stream_kind *kind = &tow_ring_stream;
    tow_task_init(&task, idle_services.loop, &immortal, NULL, NULL);
    int other[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, other) == 0);
    require(kind->open(kind, ends[0], NULL, initiator, &stream) == TOW_OK &&
            (initiator || kind->open(kind, other[0], NULL, true, &maker) == TOW_OK));
    int memory = receive_descriptor(initiator ? ends[1] : other[1]);
    void *head;
    require(tow_map_shared(memory, FUZZ_PAGE, true, &head) == TOW_OK);
    for (bool broken = false; in->size && !in->failed && !broken;) {
        uint8_t verb = tow_get_u8(in) % 6;
        struct iovec iov = {page, verb < 2 ? 1 + tow_get_u32(in) % FUZZ_PAGE : 0};
        ssize_t moved = 0;
        if (verb == 0)
            moved = stream->kind->receive(stream, &iov, 1, iov.iov_len % 2);
        else if (verb == 1 && (initiator || stream->kind->receive(stream, &iov, 1, false) > 0))
            moved = stream->kind->send(stream, &iov, 1); /* a target only ever answers */
        else if (verb == 2)
            scribble(in, head, 1024);
        else if (verb == 3)
            stream->kind->park(stream, &task, true, in->size % 2);
        else
            tow_message_send(ends[1], "", 1, verb == 4 ? memory : in->size % 2 ? files[2] : -1);
        require(moved <= (ssize_t)iov.iov_len);
        broken = moved < 0;
    }
    kind->close(stream, NULL);
    if (maker)
        kind->close(maker, NULL);
    else
        close(other[0]);
    munmap(head, FUZZ_PAGE);
    close(memory);
    close(other[1]);
}

/* Short rows if the input asks for them and the route takes them, and otherwise one page. */
static struct tow_piece_rows get_rows(struct tow_reader *in, struct tow_region *region)
{
    struct tow_piece piece = {.local = (uintptr_t)page,
                              .remote = FUZZ_PAGE + tow_get_u8(in) * UINT64_C(64),
                              .length = FUZZ_PAGE / 16,
                              .region = region,
                              .local_region = owned};
    struct tow_piece_rows rows = {piece, piece.length, 2 * piece.length, 1 + tow_get_u8(in) % 16};
    if ((rows.count = tow_map_takes_rows(&rows)) > 1)
        return rows;
    piece.length = FUZZ_PAGE;
    return (struct tow_piece_rows){.first = piece, .count = 1};
}

static void copy_through(struct tow_reader *in, struct tow_grantee *grantee)
{
    static struct tow_chunk chunk;
    struct tow_shm_key key = {
        tow_get_u8(in) % 4, tow_get_u8(in) % 4, tow_get_u8(in), tow_get_u64(in), 0,
        tow_get_u8(in),     tow_get_u8(in)};
    struct tow_region *region = tow_region_create(TOW_MEM_HOST, &(tow_block){FUZZ_PAGE, TOW_MIB});
    if (tow_grant_unpack(tow_reader_of(&key, sizeof(key)), region, &region->keys[TOW_SHM_ID]) ==
        TOW_OK) {
        struct tow_plan plan = {.blocks = 1, .bytes = in->size % 2 * 4 * TOW_MIB};
        struct tow_op op = {.plan = &plan, .direction = tow_get_u8(in) % 2};
        struct tow_piece_rows rows = get_rows(in, region);
        plan.remote = (struct tow_side){.runs = &(struct tow_runs){.count = 1, .blocks = 1},
                                        .regions = &region,
                                        .region_count = 1};
        tow_chunk_fill_rows(&chunk, &op, &rows);
        tow_map_copy(&grantee->map, &chunk);
        chunk.plan = NULL;
    }
    tow_ref_put(&region->ref);
}

static void fuzz_initiator(struct tow_reader *in, int ends[2])
{
    struct tow_grantee grantee;
    struct tow_target target = {0};
    require(tow_grantee_init(&grantee, &idle_services, &immortal, &target, tow_map_copy, NULL) ==
            TOW_OK);
    grantee.fd = ends[0];
    memset(hazards, 0, sizeof(*hazards));
    for (size_t i = 0; i < 4; i++)
        grants->files[i] = grants->regions[i] = 0;
    while (in->size && !in->failed && grantee.fd >= 0) {
        uint8_t verb = tow_get_u8(in) % 8;
        if (verb < 4) {
            struct tow_grant_message message = {tow_get_u8(in) % 8, tow_get_u8(in), tow_get_u8(in),
                                                tow_get_u64(in), tow_get_u8(in)};
            tow_message_send(ends[1], &message, sizeof(message), verb < 3 ? files[verb] : -1);
        } else if (verb == 4) {
            scribble(in, hazards, sizeof(*hazards));
        } else if (verb < 7) {
            scribble(in, verb == 5 ? grants->files : grants->regions, 4 * sizeof(uint64_t));
        } else {
            copy_through(in, &grantee);
        }
        grantee.task.step(&grantee.task);
    }
    tow_grantee_destroy(&grantee);
}

static void fuzz_owner(struct tow_reader *in, int ends[2])
{
    tow_grantor_serve(&grantor, ends[0], &(struct tow_hello){.name = "peer"});
    close(receive_descriptor(ends[1]));
    int fd = receive_descriptor(ends[1]);
    void *shared;
    require(tow_map_sealed(fd, sizeof(*hazards), true, &shared) == TOW_OK);
    while (in->size && !in->failed) {
        uint8_t verb = tow_get_u8(in);
        struct tow_reader message = tow_get_part(in, verb > 2 ? tow_min(verb, in->size) : 0);
        if (verb == 0)
            scribble(in, shared, sizeof(*hazards));
        else if (verb == 1)
            tow_grant_drain(&grantor, &owned, 1, 0);
        else if (verb == 2)
            tow_grantor_await_fence(&grantor, "peer", 0);
        else if (message.size)
            tow_message_send(ends[1], message.data, message.size, verb % 2 ? fd : -1);
        tow_grantor_count_served(&grantor);
    }
    shutdown(ends[1], SHUT_WR);
    for (unsigned rounds = 0; agent->services.connections;)
        tow_backoff(&rounds);
    munmap(shared, sizeof(*hazards));
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct tow_reader in = tow_reader_of(data, size);
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    uint8_t victim = tow_get_u8(&in) % 4;
    if (victim < 2)
        fuzz_ring(&in, ends, victim);
    else if (victim == 2)
        fuzz_initiator(&in, ends);
    else
        fuzz_owner(&in, ends);
    close(ends[1]);
    return 0;
}
