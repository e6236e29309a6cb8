/* What the ucx route asks of UCX for GPU memory. UCX is the real one, with its CUDA module, and the
 * tests look at the calls on their way to it. */
#include "support/gpu.h"
#include "support/pair.h"
#include "support/payload.h"
#include "support/place.h"

#include "backends/ucx/library.h"
#include "spi/device.h"

static struct tow_libucp real;

static struct {
    _Atomic uint64_t remote_pool;
    atomic_size_t accesses, on_local_gpu, on_remote_pool;
    atomic_size_t calls, calls_without_context;
    atomic_int packed_type;
    atomic_bool refuses_gpu_keys, refuses_memory;
} spy;

/* The first connection since `worker` was cleared, and its failure, which the next round of its
 * worker is to bring. */
static struct {
    _Atomic(ucp_worker_h) worker;
    ucp_err_handler_t handler;
    atomic_bool is_wanted, has_begun, is_over;
} breach;

static ucs_status_t connect_to(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep)
{
    if (!breach.worker) {
        breach.handler = params->err_handler;
        breach.worker = worker;
    }
    return real.ep_create(worker, params, ep);
}

static void note_call(void)
{
    void *context = NULL;
    ((int (*)(void **))gpu_function("cuCtxGetCurrent"))(&context);
    spy.calls++;
    spy.calls_without_context += !context;
}

static void note_access(const void *local, uint64_t remote)
{
    note_call();
    spy.accesses++;
    spy.on_local_gpu += tow_type_of(&(tow_block){(uintptr_t)local, 1}) == TOW_MEM_CUDA;
    spy.on_remote_pool += remote - spy.remote_pool < POOL;
}

static ucs_status_ptr_t put(ucp_ep_h ep, const void *local, size_t size, uint64_t remote,
                            ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    note_access(local, remote);
    return real.put_nbx(ep, local, size, remote, rkey, param);
}

static ucs_status_ptr_t get(ucp_ep_h ep, void *local, size_t size, uint64_t remote, ucp_rkey_h rkey,
                            const ucp_request_param_t *param)
{
    note_access(local, remote);
    return real.get_nbx(ep, local, size, remote, rkey, param);
}

static unsigned progress(ucp_worker_h worker)
{
    note_call();
    if (worker == breach.worker && atomic_exchange(&breach.is_wanted, false)) {
        breach.handler.cb(breach.handler.arg, NULL, UCS_ERR_CONNECTION_RESET);
        breach.has_begun = true;
    }
    return real.worker_progress(worker);
}

static ucs_status_t arm(ucp_worker_h worker)
{
    note_call();
    if (worker == breach.worker && breach.has_begun)
        breach.is_over = true;
    return real.worker_arm(worker);
}

/* A packed key has its memory's type after a bitmap. */
static int type_in(const void *packed)
{
    return ((const uint8_t *)packed)[sizeof(uint64_t)];
}

static ucs_status_t unpack(ucp_ep_h ep, const void *packed, ucp_rkey_h *rkey)
{
    note_call();
    if (spy.refuses_gpu_keys && type_in(packed) != UCS_MEMORY_TYPE_HOST)
        return UCS_ERR_IO_ERROR;
    return real.ep_rkey_unpack(ep, packed, rkey);
}

static ucs_status_t pack(ucp_context_h context, ucp_mem_h memory, void **packed, size_t *size)
{
    ucs_status_t result = real.rkey_pack(context, memory, packed, size);
    spy.packed_type = result == UCS_OK ? type_in(*packed) : -1;
    return result;
}

static ucs_status_t map(ucp_context_h context, const ucp_mem_map_params_t *params,
                        ucp_mem_h *memory)
{
    return spy.refuses_memory ? UCS_ERR_IO_ERROR : real.mem_map(context, params, memory);
}

static struct pair *open_pair(void **state, const char *routes, const char *method,
                              enum remote_memory local, enum remote_memory remote)
{
    pair_routes = routes;
    pair_memory[0] = local;
    pair_memory[1] = remote;
    setenv("TOW_UCX_METHOD", method, 1);
    struct pair *pair = *state = pair_open(NULL);
    spy.remote_pool = place_block(pair->remote, 0).address;
    return pair;
}

/* Moves every other 32 KiB of the pools, there and back, and counts the accesses anew. */
static void assert_moves(struct pair *pair, const char *route)
{
    const size_t size = 32 * KIB, count = POOL / size / 2;
    tow_list *local = list_of((uintptr_t)pair->local, size, 2 * size, count);
    tow_list *remote = list_of(pair->remote + size, size, 2 * size, count);
    spy.accesses = spy.on_local_gpu = spy.on_remote_pool = 0;
    random_fill(pair->local, POOL);
    for (int reads = 0; reads < 2; reads++) {
        tow_request *request;
        assert_ok(tow_request_create(pair->agent, reads ? TOW_READ : TOW_WRITE, local, pair->peer,
                                     remote, 0, &request));
        assert_ok(run(request));
        assert_string_equal(tow_request_route(request), route);
        tow_request_release(request);
        const char *theirs = remote_peek(&pair->target, pair->remote, POOL);
        const char *ours = place_view(pair->local, POOL);
        for (size_t at = 0; at < POOL; at += 2 * size)
            assert_memory_equal(ours + at, theirs + at + size, size);
        place_fill(pair->local, 0, POOL);
    }
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

static void without_gpudirect_ucx_is_given_only_host_memory(void **state)
{
    const enum remote_memory pools[][2] = {
        {DEVICE, DEVICE}, {VIRTUAL, PRIVATE}, {PRIVATE, POOLED}, {MANAGED, VIRTUAL}};
    for (size_t i = 0; i < TOW_COUNT(pools); i++) {
        assert_moves(open_pair(state, "ucx", "auto", pools[i][0], pools[i][1]), "ucx");
        assert_int_not_equal(spy.accesses, 0);
        assert_int_equal(spy.on_local_gpu, 0);
        assert_int_equal(spy.on_remote_pool, pools[i][1] ? 0 : spy.accesses);
        pair_teardown(state);
    }
}

static void without_rdma_gpu_memory_takes_tcp(void **state)
{
    struct pair *pair = open_pair(state, "ucx,tcp", "auto", DEVICE, PRIVATE);
    assert_moves(pair, "tcp");
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, KIB);
    tow_route_info info = {0};
    for (size_t i = 0; !info.name || strcmp(info.name, "ucx") != 0; i++)
        assert_ok(tow_request_explain(request, i, &info));
    assert_contains(info.reason, "without RDMA");
    tow_request_release(request);
}

static bool breach_is_over(void *unused)
{
    return breach.is_over;
}

/* Only a new connection on ucx makes the target drop what the broken one still brings. */
static void gpu_memory_keeps_to_ucx_while_a_cancelled_write_may_land(void **state)
{
    static char host[KIB];
    struct pair *pair = open_pair(state, "ucx,tcp", "auto", DEVICE, PRIVATE);
    struct pair from_host = *pair;
    from_host.local = host;
    assert_ok(tow_register(pair->agent, host, sizeof(host), 0));
    tow_request *cancelled = pair_request(&from_host, TOW_WRITE, 0, 0, KIB);
    tow_request *later = pair_request(pair, TOW_WRITE, 0, 0, KIB);
    breach.worker = NULL;
    assert_ok(run(cancelled));
    remote_freeze(&pair->target);
    assert_pending(tow_request_post(cancelled));
    assert_pending(tow_request_wait(cancelled, 100));
    assert_ok(tow_request_cancel(cancelled));
    breach.is_wanted = true;
    wait_until(breach_is_over, NULL);
    remote_thaw(&pair->target);
    assert_ok(run(later));
    assert_string_equal(tow_request_route(later), "ucx");
    tow_request_release(cancelled);
    tow_request_release(later);
}

static void ucx_finds_the_type_of_gpu_memory_itself(void **state)
{
    const struct {
        enum remote_memory memory;
        int type;
    } kinds[] = {{DEVICE, UCS_MEMORY_TYPE_CUDA},
                 {VIRTUAL, UCS_MEMORY_TYPE_CUDA},
                 {MANAGED, UCS_MEMORY_TYPE_CUDA_MANAGED},
                 {POOLED, UCS_MEMORY_TYPE_CUDA_MANAGED}};
    for (size_t i = 0; i < TOW_COUNT(kinds); i++) {
        spy.packed_type = -1;
        open_pair(state, "ucx", "auto", kinds[i].memory, PRIVATE);
        assert_int_equal(spy.packed_type, kinds[i].type);
        pair_teardown(state);
    }
}

static void every_call_of_ucx_has_a_cuda_context(void **state)
{
    struct pair *pair = open_pair(state, "ucx", "rma", DEVICE, DEVICE);
    assert_ok(tow_peer_ping(pair->agent, pair->peer, PATIENCE_MS));
    spy.calls = spy.calls_without_context = 0;
    assert_moves(pair, "ucx");
    assert_int_equal(spy.on_local_gpu, spy.accesses);
    assert_int_equal(spy.on_remote_pool, spy.accesses);
    assert_true(spy.calls > spy.accesses);
    assert_int_equal(spy.calls_without_context, 0);
}

static void gpu_memory_whose_key_does_not_open_is_staged(void **state)
{
    struct pair *pair = open_pair(state, "ucx", "rma", PRIVATE, DEVICE);
    spy.refuses_gpu_keys = true;
    assert_moves(pair, "ucx");
    spy.refuses_gpu_keys = false;
    assert_int_equal(spy.on_remote_pool, 0);
}

/* Replaces the target by an agent of this process, whose memory the test can then reach. */
static void bring_target_here(struct pair *pair, enum remote_memory memory)
{
    remote_stop(&pair->target);
    pair->target = (struct remote){0};
    payload_is_unordered = true;
    assert_ok(tow_agent_create("target",
                               (tow_setting[]){{"routes", pair_routes}, {"threads", "1"}, {0}},
                               &pair->target.agent));
    pair->remote = remote_region(&pair->target, POOL, memory);
    spy.remote_pool = place_block(pair->remote, 0).address;
    remote_introduce(&pair->target, pair->agent);
}

static int close_both(void **state)
{
    tow_agent *target = ((struct pair *)*state)->target.agent;
    pair_teardown(state);
    assert_ok(tow_agent_destroy(target));
    return 0;
}

static void map_anew(uint64_t pool)
{
    tow_block block = place_block(pool, POOL);
    tow_type_of(&block);
    gpu_unmap(pool, POOL);
    gpu_map(pool, POOL, (int)block.device);
}

/* A NIC would go on reaching the pages that were there when the memory was registered. */
static void virtual_memory_that_is_mapped_anew_is_staged(void **state)
{
    struct pair *pair = open_pair(state, "ucx", "rma", VIRTUAL, PRIVATE);
    bring_target_here(pair, VIRTUAL);
    assert_moves(pair, "ucx");
    assert_int_equal(spy.on_local_gpu, spy.accesses);
    assert_int_equal(spy.on_remote_pool, spy.accesses);
    map_anew(pair->remote);
    assert_moves(pair, "ucx");
    assert_int_equal(spy.on_local_gpu, spy.accesses);
    assert_int_equal(spy.on_remote_pool, 0);
    map_anew((uintptr_t)pair->local);
    assert_moves(pair, "ucx");
    assert_int_equal(spy.on_local_gpu, 0);
}

static void a_rail_that_stays_busy_keeps_no_verdict_on_virtual_memory(void **state)
{
    struct pair *pair = open_pair(state, "ucx", "rma", PRIVATE, PRIVATE);
    bring_target_here(pair, VIRTUAL);
    struct pair beside = *pair;
    beside.local += POOL / 2;
    beside.remote = remote_region(&pair->target, MIB, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
    tow_request *endless = pair_endless(&beside, TOW_READ, MIB);
    assert_pending(tow_request_post(endless));
    for (int is_new = 0; is_new < 2; is_new++) {
        spy.on_remote_pool = 0;
        assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, KIB));
        assert_int_equal(spy.on_remote_pool, !is_new);
        map_anew(pair->remote);
    }
    assert_pending(tow_request_status(endless));
    assert_ok(tow_request_cancel(endless));
    tow_request_release(endless);
}

static void a_target_that_cannot_pin_a_stage_sends_only_those_requests_to_tcp(void **state)
{
    struct pair *pair = open_pair(state, "ucx,tcp", "rma", PRIVATE, PRIVATE);
    bring_target_here(pair, DEVICE);
    assert_ok(tow_peer_ping(pair->agent, pair->peer, PATIENCE_MS));
    spy.refuses_gpu_keys = spy.refuses_memory = true;
    assert_moves(pair, "tcp");
    spy.refuses_memory = false;
    assert_moves(pair, "ucx");
    spy.refuses_gpu_keys = false;
}

/* The first copy is the source's, and the second the destination's. */
static void a_staged_copy_that_fails_on_either_side_is_never_done(void **state)
{
    struct pair *pair = open_pair(state, "ucx", "auto", DEVICE, PRIVATE);
    void (*fail_copy)(size_t) = (void (*)(size_t))gpu_function("cuda_double_fail_copy");
    bring_target_here(pair, DEVICE);
    for (size_t round = 0; round < 4; round++) {
        fail_copy(1 + round / 2);
        assert_fails(
            pair_move(pair, round % 2 ? TOW_READ : TOW_WRITE, pair->local, pair->remote, 4 * KIB),
            TOW_ERR_IO, "CUDA_ERROR_ILLEGAL_ADDRESS");
        assert_moves(pair, "ucx");
    }
}

static size_t copy_calls(void)
{
    return ((size_t(*)(void))gpu_function("cuda_double_copy_calls"))();
}

static bool several_copies_have_started(void *calls_before)
{
    return copy_calls() >= *(size_t *)calls_before + 4;
}

/* The double holds each copy back until somebody waits for it, and the target has one worker. */
static void a_target_overlaps_its_copies_and_waits_for_none(void **state)
{
    struct pair *pair = open_pair(state, "ucx", "auto", PRIVATE, PRIVATE);
    bring_target_here(pair, DEVICE);
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, POOL);
    size_t before = copy_calls();
    setenv("CUDA_DOUBLE_DELAY_US", "1000000000", 1);
    assert_pending(tow_request_post(request));
    wait_until(several_copies_have_started, &before);
    assert_ok(tow_peer_ping(pair->agent, pair->peer, PATIENCE_MS));
    assert_pending(tow_request_status(request));
    assert_ok(tow_request_cancel(request));
    tow_request_release(request);
    assert_ok(place_deregister(pair->target.agent, tow_pointer(pair->remote), POOL));
    unsetenv("CUDA_DOUBLE_DELAY_US");
}

int main(int argc, char **argv)
{
    if (!gpu_present())
        return 77;
    /* UCX leaks a few bytes at each connection while no GPU is in use, here or in the target. */
    gpu_enter(0);
    gpu_leave();
    remote_main(argc, argv);
    assert_ok(tow_libucp_load());
    real = tow_ucp;
    tow_ucp.put_nbx = put;
    tow_ucp.get_nbx = get;
    tow_ucp.worker_progress = progress;
    tow_ucp.worker_arm = arm;
    tow_ucp.ep_rkey_unpack = unpack;
    tow_ucp.rkey_pack = pack;
    tow_ucp.mem_map = map;
    tow_ucp.ep_create = connect_to;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_gpudirect_ucx_is_given_only_host_memory),
        cmocka_unit_test_teardown(without_rdma_gpu_memory_takes_tcp, pair_teardown),
        cmocka_unit_test_teardown(gpu_memory_keeps_to_ucx_while_a_cancelled_write_may_land,
                                  pair_teardown),
        cmocka_unit_test(ucx_finds_the_type_of_gpu_memory_itself),
        cmocka_unit_test_teardown(every_call_of_ucx_has_a_cuda_context, pair_teardown),
        cmocka_unit_test_teardown(gpu_memory_whose_key_does_not_open_is_staged, pair_teardown),
        cmocka_unit_test_teardown(virtual_memory_that_is_mapped_anew_is_staged, close_both),
        cmocka_unit_test_teardown(a_rail_that_stays_busy_keeps_no_verdict_on_virtual_memory,
                                  close_both),
        cmocka_unit_test_teardown(a_target_that_cannot_pin_a_stage_sends_only_those_requests_to_tcp,
                                  close_both),
        cmocka_unit_test_teardown(a_staged_copy_that_fails_on_either_side_is_never_done,
                                  close_both),
        cmocka_unit_test_teardown(a_target_overlaps_its_copies_and_waits_for_none, close_both),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
