#include "support/pair.h"

#include "support/gpu.h"
#include "support/payload.h"
#include "support/place.h"
#include "support/store.h"

#include <sys/mman.h>
#include <sys/prctl.h>

const char *pair_routes = "auto";
enum remote_memory pair_memory[2];

struct pair *pair_open(const char *timeout)
{
    struct pair *pair = calloc(1, sizeof(*pair));
    tow_setting settings[] = {{"routes", pair_routes}, {"timeout_ms", timeout ? timeout : ""}, {0}};
    payload_is_unordered = false;
    pair->memory = strcmp(pair_routes, "map") == 0 ? ALLOCATED : store ? STORED : PRIVATE;
    pair->memory = pair_memory[1] ? pair_memory[1] : pair->memory;
    assert_ok(tow_agent_create("initiator", settings, &pair->agent));
    if (store && store->configure)
        store->configure(pair->agent);
    if (strcmp(pair_routes, "self") == 0) {
        pair->target.agent = pair->agent;
    } else {
        pair->peer = "target";
        remote_start(&pair->target, pair->peer, settings);
        prctl(PR_SET_PTRACER, pair->target.pid);
    }
    if (pair_memory[0])
        pair->local = tow_pointer(gpu_alloc(POOL, (enum gpu_memory)(pair_memory[0] - DEVICE), 0));
    else if (pair->memory == ALLOCATED)
        assert_ok(tow_alloc(POOL, (void **)&pair->local));
    else
        pair->local = pages_map(POOL);
    assert_ok(place_register(pair->agent, pair->local, POOL, 0));
    pair->remote = remote_region(&pair->target, POOL, pair->memory);
    remote_introduce(&pair->target, pair->agent);
    return pair;
}

int pair_setup(void **state)
{
    *state = pair_open(NULL);
    return 0;
}

static bool connects(void *arg)
{
    struct pair *pair = arg;
    return tow_peer_connect(pair->agent, pair->peer) == TOW_OK;
}

void pair_connect(struct pair *pair)
{
    wait_until(connects, pair);
}

int pair_setup_impatient(void **state)
{
    struct pair *pair = *state = pair_open("400 ms");
    /* On a busy machine, making the library's first worker takes about that long. */
    if (strcmp(pair_routes, "ucx") == 0 || strcmp(pair_routes, "fabric") == 0)
        pair_connect(pair);
    return 0;
}

int pair_teardown(void **state)
{
    struct pair *pair = *state;
    if (pair->target.pid > 0)
        remote_thaw(&pair->target);
    assert_ok(tow_agent_destroy(pair->agent));
    remote_stop(&pair->target);
    if (store)
        store->clear();
    if (pair_memory[0] == VIRTUAL)
        gpu_unmap((uintptr_t)pair->local, POOL);
    else if (pair_memory[0])
        gpu_free((uintptr_t)pair->local);
    else if (pair->memory == ALLOCATED)
        assert_ok(tow_free(pair->local));
    else
        munmap(pair->local, POOL);
    free(pair);
    return 0;
}

static tow_status create(struct pair *pair, tow_direction direction, tow_list *local,
                         tow_list *remote, tow_request **request)
{
    tow_status status =
        tow_request_create(pair->agent, direction, local, pair->peer, remote, 0, request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return status;
}

tow_request *pair_request(struct pair *pair, tow_direction direction, size_t local, size_t remote,
                          size_t size)
{
    tow_request *request = NULL;
    assert_ok(create(pair, direction, list_of((uintptr_t)pair->local + local, size, 0, 1),
                     list_of(pair->remote + remote, size, 0, 1), &request));
    return request;
}

tow_request *pair_endless(struct pair *pair, tow_direction direction, size_t size)
{
    payload_is_unordered = true;
    tow_request *request = NULL;
    assert_ok(create(pair, direction, list_of((uintptr_t)pair->local, size, 0, 1u << 30),
                     list_of(pair->remote, size, 0, 1u << 30), &request));
    return request;
}

tow_status run(tow_request *request)
{
    tow_status status = tow_request_post(request);
    return status == TOW_PENDING ? tow_request_wait(request, PATIENCE_MS) : status;
}

tow_status pair_move(struct pair *pair, tow_direction direction, const void *local, uint64_t remote,
                     size_t size)
{
    tow_request *request = NULL;
    tow_status status = create(pair, direction, list_of((uintptr_t)local, size, 0, 1),
                               list_of(remote, size, 0, 1), &request);
    if (status == TOW_OK)
        status = run(request);
    tow_request_release(request);
    return status;
}

void pair_assert_notified(struct pair *pair, uint64_t number)
{
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_int_equal(pair->target.bytes.size, sizeof("initiator") + sizeof(number));
    assert_memory_equal((char *)pair->target.bytes.data + sizeof("initiator"), &number,
                        sizeof(number));
}
