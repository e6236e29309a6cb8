/* The route "cufile", on the doubles. With an argument, something that it needs is missing. */
#include "gpu/cuda_double.h"
#include "gpu/cufile_double.h"

#include "nixl/model/plugins.h"
#include "support/gpu.h"
#include "support/member.h"
#include "support/place.h"
#include "support/seccomp.h"

#include <cufile.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define POOL (4 * MIB)
#define BLOCK (32 * KIB)
#define counted cufile_double_counts()

static tow_agent *agent;
static uint64_t gpu, disk; /* places */
static int fd;
static char path[64];
static atomic_size_t warnings;

static void count_warning(void *arg, tow_log_level level, const char *line)
{
    warnings += level == TOW_LOG_WARN && strstr(line, arg);
}

static uint64_t address_of(uint64_t place)
{
    return place_block(place, 0).address;
}

static char *shadow(uint64_t place)
{
    return cuda_double_shadow(address_of(place), 1);
}

static void enter(int device)
{
    CUcontext context = NULL;
    assert_int_equal(cuInit(0), CUDA_SUCCESS);
    assert_int_equal(cuDevicePrimaryCtxRetain(&context, device), CUDA_SUCCESS);
    assert_int_equal(cuCtxSetCurrent(context), CUDA_SUCCESS);
}

static uint64_t allocate(int device, size_t size, bool managed)
{
    CUdeviceptr address;
    enter(device);
    assert_int_equal(managed ? cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL)
                             : cuMemAlloc(&address, size),
                     CUDA_SUCCESS);
    cuCtxSetCurrent(NULL);
    random_fill(cuda_double_shadow(address, size), size);
    return place_of(TOW_MEM_CUDA, 0, address);
}

static void give_back(uint64_t place)
{
    enter(0);
    assert_int_equal(cuMemFree(address_of(place)), CUDA_SUCCESS);
    cuCtxSetCurrent(NULL);
}

static void enrol(tow_agent *with, uint64_t place, uint64_t size)
{
    tow_list *list = list_of(place, size, 0, 1);
    assert_ok(tow_register_list(with, list, 0));
    tow_list_destroy(list);
}

static void withdraw(tow_agent *from, uint64_t place, uint64_t size)
{
    tow_list *list = list_of(place, size, 0, 1);
    assert_ok(tow_deregister_list(from, list));
    tow_list_destroy(list);
}

static tow_agent *agent_with(const tow_setting *settings)
{
    tow_agent *made;
    assert_ok(tow_agent_create("cufile", settings, &made));
    enrol(made, gpu, POOL);
    enrol(made, disk, 0);
    return made;
}

static int setup(void **state)
{
    cufile_double_reset(64);
    warnings = 0;
    snprintf(path, sizeof(path), "cufile-test-XXXXXX");
    assert_true((fd = mkstemp(path)) >= 0);
    disk = place_of(TOW_MEM_FILE, (uint64_t)fd, 0);
    gpu = allocate(0, POOL, false);
    agent = agent_with(NULL);
    return 0;
}

static int teardown(void **state)
{
    cufile_double_release();
    assert_ok(tow_agent_destroy(agent));
    give_back(gpu);
    close(fd);
    unlink(path);
    struct cufile_counts left = counted;
    assert_int_equal(left.misuses, 0);
    assert_int_equal(left.files + left.buffers + left.batches + left.in_flight, 0);
    return 0;
}

static tow_status try_lists(tow_agent *with, tow_direction direction, tow_list *local,
                            tow_list *remote, unsigned flags, tow_request **request)
{
    tow_status status = tow_request_create(with, direction, local, NULL, remote, flags, request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return status;
}

static tow_request *of_lists(tow_agent *with, tow_direction direction, tow_list *local,
                             tow_list *remote, unsigned flags)
{
    tow_request *request = NULL;
    assert_ok(try_lists(with, direction, local, remote, flags, &request));
    return request;
}

/* An entry for each block, from the start of the pool and the file. */
static tow_request *of_blocks(tow_direction direction, size_t count, unsigned flags)
{
    return of_lists(agent, direction, list_of(gpu, BLOCK, BLOCK, count),
                    list_of(disk, BLOCK, BLOCK, count), flags | TOW_REQUEST_NO_MERGE);
}

static tow_status run(tow_request *request)
{
    tow_request_post(request);
    return tow_request_wait(request, PATIENCE_MS);
}

static void assert_on_disk(uint64_t place, size_t size)
{
    char *bytes = malloc(size);
    assert_int_equal(pread(fd, bytes, size, 0), size);
    assert_int_equal(memcmp(bytes, shadow(place), size), 0);
    free(bytes);
}

/* Writes to the start of the file, and reads it back. */
static void round_trip(tow_agent *with, uint64_t place, size_t size, unsigned flags,
                       const char *route)
{
    for (int reads = 0; reads < 2; reads++) {
        tow_request *request =
            of_lists(with, reads ? TOW_READ : TOW_WRITE, list_of(place, size, 0, 1),
                     list_of(disk, size, 0, 1), flags);
        random_fill(shadow(place), size);
        assert_ok(run(request));
        assert_string_equal(tow_request_route(request), route);
        assert_on_disk(place, size);
        tow_request_release(request);
    }
}

static tow_route_info about_cufile(tow_request *request)
{
    tow_route_info info = {.name = ""};
    for (size_t i = 0; strcmp(info.name, "cufile") != 0; i++)
        assert_ok(request ? tow_request_explain(request, i, &info)
                          : tow_agent_route(agent, i, &info));
    return info;
}

static void assert_failed_blocks(tow_request *request, size_t count, size_t first, size_t end)
{
    for (size_t i = 0; i < count; i++) {
        tow_status result;
        assert_ok(tow_request_results(request, i, 1, &result));
        assert_int_equal(result, i >= first && i < end ? TOW_ERR_IO : TOW_OK);
    }
}

static bool one_is_held_alone(void *entries)
{
    struct cufile_counts now = counted;
    return now.held == 1 && now.in_flight == 1 && now.entries >= *(size_t *)entries;
}

static void cufile_opens_in_the_context_of_the_first_gpu_memory_that_meets_a_file(void **state)
{
    static char host[BLOCK];
    assert_ok(tow_register(agent, host, BLOCK, 0));
    tow_request *request = of_lists(agent, TOW_WRITE, list_of((uintptr_t)host, BLOCK, 0, 1),
                                    list_of(disk, BLOCK, 0, 1), TOW_REQUEST_DIRECT);
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), "file");
    tow_request_release(request);
    assert_ok(tow_storage_configure(agent, "cufile", NULL)); /* this thread has no context */
    assert_int_equal(counted.opens, 0);

    uint64_t far = allocate(1, BLOCK, false);
    enrol(agent, far, BLOCK);
    round_trip(agent, far, BLOCK, TOW_REQUEST_DIRECT, "cufile");
    round_trip(agent, gpu + 3, POOL - 5, TOW_REQUEST_DIRECT, "cufile");
    assert_int_equal(counted.opens, 1);
    assert_int_equal(counted.opened_on, 1);
    withdraw(agent, far, BLOCK);
    give_back(far);
}

static void adjacent_blocks_share_entries_and_long_ones_are_cut(void **state)
{
    tow_list *local = list_of(gpu, BLOCK, BLOCK, 64), *remote = list_of(disk, BLOCK, BLOCK, 64);
    list_add(local, gpu, 0);
    list_add(remote, disk, 0);
    list_add(local, gpu + POOL / 2, POOL / 2);
    list_add(remote, disk + POOL / 2, POOL / 2);
    tow_request *request = of_lists(agent, TOW_WRITE, local, remote, 0);
    assert_ok(run(request));
    assert_on_disk(gpu, POOL);
    assert_int_equal(counted.entries, POOL / MIB);
    assert_int_equal(counted.longest_entry, MIB);
    tow_request_release(request);
}

static void a_buffer_is_registered_once_while_any_region_has_it(void **state)
{
    assert_ok(tow_storage_configure(agent, "cufile", SETTINGS({"register", "RDMA, relaxed"})));
    tow_agent *other = agent_with(NULL);
    enrol(agent, gpu, POOL);
    round_trip(agent, gpu + BLOCK, BLOCK, 0, "cufile");
    round_trip(other, gpu, POOL, 0, "cufile");
    assert_int_equal(counted.buffer_flags, CU_FILE_RDMA_REGISTER | CU_FILE_RDMA_RELAXED_ORDERING);
    withdraw(agent, gpu, POOL);
    withdraw(agent, gpu, POOL);
    round_trip(other, gpu, POOL, 0, "cufile");
    assert_int_equal(counted.buffer_registrations, 1);
    assert_int_equal(counted.file_registrations, 2);
    assert_int_equal(counted.unregistered_entries, 0);
    withdraw(other, gpu, POOL);
    withdraw(other, disk, 0);
    assert_int_equal(counted.buffers, 0);
    assert_int_equal(counted.files, 1);
    assert_ok(tow_agent_destroy(other));
}

static void overlapping_and_unregistered_memory_borrow_what_is_registered(void **state)
{
    withdraw(agent, gpu, POOL);
    round_trip(agent, gpu, POOL, TOW_REQUEST_UNREGISTERED, "cufile");
    assert_int_equal(counted.buffer_registrations, 0);
    enrol(agent, gpu, 3 * BLOCK);
    round_trip(agent, gpu, BLOCK, 0, "cufile");
    round_trip(agent, gpu, POOL, TOW_REQUEST_UNREGISTERED, "cufile");
    enrol(agent, gpu, POOL);
    round_trip(agent, gpu, POOL, 0, "cufile");
    assert_int_equal(counted.buffer_registrations, 1);
}

static void memory_at_a_freed_buffers_address_is_registered_afresh(void **state)
{
    round_trip(agent, gpu, BLOCK, 0, "cufile");
    uint64_t old = gpu;
    give_back(gpu);
    if ((gpu = allocate(0, POOL, false)) != old)
        skip();
    enrol(agent, gpu, POOL);
    round_trip(agent, gpu, BLOCK, 0, "cufile");
    tow_agent *other = agent_with(NULL);
    round_trip(other, gpu, BLOCK, 0, "cufile");
    assert_int_equal(counted.buffer_registrations, 2);
    assert_int_equal(counted.buffers, 1);
    assert_ok(tow_agent_destroy(other));
}

static void the_applications_own_registration_is_used_and_left(void **state)
{
    enter(0);
    assert_ok(tow_storage_configure(agent, "cufile", NULL));
    assert_int_equal(cuFileBufRegister((void *)address_of(gpu), POOL, 0).err, 0);
    round_trip(agent, gpu, POOL, 0, "cufile");
    withdraw(agent, gpu, POOL);
    assert_int_equal(counted.misuses, 1); /* only trying shows that it is registered */
    cufile_double_reset(64);
    assert_int_equal(cuFileBufDeregister((void *)address_of(gpu)).err, 0);
}

static void one_request_spans_two_gpus(void **state)
{
    uint64_t far = allocate(1, POOL, false);
    tow_list *local = list_of(gpu, BLOCK, BLOCK, 4), *region;
    assert_ok(tow_list_create(TOW_MEM_CUDA, &region));
    assert_ok(tow_list_add(region, address_of(far), POOL, 1));
    assert_ok(tow_register_list(agent, region, 0));
    assert_ok(tow_list_add(local, address_of(far), 4 * BLOCK, 1));
    tow_list *remote = list_of(disk + POOL, BLOCK, BLOCK, 4);
    list_add(remote, disk, 4 * BLOCK);
    tow_request *request = of_lists(agent, TOW_WRITE, local, remote, TOW_REQUEST_DIRECT);
    assert_ok(run(request));
    assert_on_disk(far, 4 * BLOCK);
    tow_request_release(request);
    assert_ok(tow_deregister_list(agent, region));
    tow_list_destroy(region);
    give_back(far);
}

static void a_failed_entry_is_kept_past_a_short_and_a_late_one(void **state)
{
    size_t count = 1000;
    assert_int_equal(pwrite(fd, shadow(gpu), MIB, 0), MIB);
    assert_ok(tow_storage_configure(agent, "cufile", SETTINGS({"batch", "8"})));
    cufile_double_spoil(CUFILE_FAULT_FAIL, 3, 1);
    cufile_double_spoil(CUFILE_FAULT_SHORT, 200, 1);
    cufile_double_spoil(CUFILE_FAULT_HOLD, 900, 1);
    tow_request *request = of_lists(agent, TOW_READ, list_of(gpu + MIB, MIB, 0, count),
                                    list_of(disk, MIB, 0, count), 0);
    assert_pending(tow_request_post(request));
    wait_until(one_is_held_alone, &(size_t){count + 1});
    assert_pending(tow_request_status(request));
    cufile_double_release();
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_IO, path);
    assert_contains(tow_last_error(), "Input/output error");
    size_t failed = 0;
    for (size_t i = 0; i < count; i++) {
        tow_status result;
        assert_ok(tow_request_results(request, i, 1, &result));
        failed += result != TOW_OK;
    }
    assert_int_equal(failed, 1);
    assert_in_range(counted.most_in_flight, 8, 64);
    assert_on_disk(gpu + MIB, MIB);
    tow_request_release(request);
}

static void short_entries_are_resumed_and_excess_is_a_failure(void **state)
{
    cufile_double_spoil(CUFILE_FAULT_SHORT, 1, 5);
    round_trip(agent, gpu, 2 * MIB, 0, "cufile");
    cufile_double_spoil(CUFILE_FAULT_EXCESS, 2, 1);
    tow_request *request = of_blocks(TOW_WRITE, 4, 0);
    assert_fails(run(request), TOW_ERR_IO, "reports 32769 bytes");
    assert_failed_blocks(request, 4, 1, 2);
    assert_ok(run(request));
    tow_request_release(request);
}

static void only_the_blocks_past_the_end_fail(void **state)
{
    round_trip(agent, gpu, 5 * BLOCK + 7, 0, "cufile");
    tow_request *request = of_lists(agent, TOW_READ, list_of(gpu, BLOCK, BLOCK, 100),
                                    list_of(disk, BLOCK, BLOCK, 100), 0);
    assert_fails(run(request), TOW_ERR_IO, "past its end");
    assert_failed_blocks(request, 100, 5, 100);
    tow_request_release(request);
}

static bool window_is_full(void *unused)
{
    return counted.in_flight >= 10;
}

static void agents_share_one_window(void **state)
{
    tow_agent *other = agent_with(NULL);
    const tow_setting *settings =
        SETTINGS({"depth", "10"}, {"batch", "4"}, {"entry_size", "16 KiB"});
    tow_request *requests[2];
    cufile_double_reset(10);
    cufile_double_spoil(CUFILE_FAULT_HOLD, 1, 10);
    for (int i = 0; i < 2; i++) {
        assert_ok(tow_storage_configure(i ? other : agent, "cufile", settings));
        requests[i] = of_lists(i ? other : agent, TOW_WRITE, list_of(gpu, POOL, 0, 1),
                               list_of(disk, POOL, 0, 1), 0);
        assert_pending(tow_request_post(requests[i]));
    }
    wait_until(window_is_full, NULL);
    assert_fails(tow_storage_configure(agent, "cufile", NULL), TOW_ERR_ACTIVE, "in use");
    cufile_double_release();
    for (int i = 0; i < 2; i++) {
        assert_ok(tow_request_wait(requests[i], PATIENCE_MS));
        tow_request_release(requests[i]);
    }
    assert_int_equal(counted.longest_entry, 16 * KIB);
    assert_ok(tow_agent_destroy(other));
}

static void a_late_entry_holds_up_no_other_request(void **state)
{
    cufile_double_spoil(CUFILE_FAULT_HOLD, 1, 1);
    tow_request *late = of_lists(agent, TOW_WRITE, list_of(gpu + MIB, BLOCK, 0, 1),
                                 list_of(disk + MIB, BLOCK, 0, 1), 0);
    assert_pending(tow_request_post(late));
    wait_until(one_is_held_alone, &(size_t){1});
    round_trip(agent, gpu, MIB, 0, "cufile");
    cufile_double_release();
    assert_ok(tow_request_wait(late, PATIENCE_MS));
    tow_request_release(late);
}

static bool has_all_blocks(void *count)
{
    return lseek(fd, 0, SEEK_END) == (off_t)(*(size_t *)count * BLOCK);
}

/* One request has `count` stalled files and then the healthy one, and a second request follows. */
static void assert_gets_past(const int *stalled, size_t count)
{
    size_t blocks = 100;
    tow_list *local = list_of(gpu, BLOCK, BLOCK, 0), *remote = list_of(disk, BLOCK, BLOCK, 0);
    for (size_t i = 0; i <= count; i++) {
        uint64_t place = i < count ? place_of(TOW_MEM_FILE, (uint64_t)stalled[i], 0) : disk;
        if (i < count) {
            enrol(agent, place, 0);
            cufile_double_stall(stalled[i]);
        }
        list_add_stride(local, gpu, i < count ? 8 : BLOCK, BLOCK, blocks);
        list_add_stride(remote, place, i < count ? 8 : BLOCK, BLOCK, blocks);
    }
    tow_request *mixed =
        of_lists(agent, TOW_WRITE, local, remote, TOW_REQUEST_NO_MERGE | TOW_REQUEST_DIRECT);
    assert_pending(tow_request_post(mixed));
    wait_until(has_all_blocks, &blocks);
    tow_request *later = of_lists(agent, TOW_WRITE, list_of(gpu, BLOCK, 0, 1),
                                  list_of(disk + POOL, BLOCK, 0, 1), TOW_REQUEST_DIRECT);
    assert_ok(run(later));
    assert_pending(tow_request_status(mixed));
    cufile_double_release();
    assert_ok(tow_request_wait(mixed, PATIENCE_MS));
    assert_on_disk(gpu, blocks * BLOCK);
    tow_request_release(later);
    tow_request_release(mixed);
    for (size_t i = 0; i < count; i++) {
        withdraw(agent, place_of(TOW_MEM_FILE, (uint64_t)stalled[i], 0), 0);
        close(stalled[i]);
    }
}

static void stalled_files_spare_their_filesystem(void **state)
{
    int stalled[4];
    for (size_t i = 0; i < TOW_COUNT(stalled); i++) {
        char name[] = "cufile-stalled-XXXXXX";
        assert_true((stalled[i] = mkstemp(name)) >= 0);
        unlink(name);
    }
    assert_gets_past(stalled, TOW_COUNT(stalled));
}

static void a_filesystem_with_many_stalled_files_spares_another(void **state)
{
    int stalled[40];
    for (size_t i = 0; i < TOW_COUNT(stalled); i++)
        assert_true((stalled[i] = memfd_create("stalled", MFD_CLOEXEC)) >= 0);
    assert_gets_past(stalled, TOW_COUNT(stalled));
}

static void *cancel(void *request)
{
    tow_request_cancel(request);
    return (void *)counted.in_flight;
}

static void cancel_waits_for_what_cufile_has(void **state)
{
    assert_ok(tow_storage_configure(agent, "cufile", SETTINGS({"depth", "1"})));
    cufile_double_spoil(CUFILE_FAULT_HOLD, 1, 1);
    tow_request *request = of_lists(agent, TOW_WRITE, list_of(gpu, BLOCK, 0, 1 << 30),
                                    list_of(disk, BLOCK, 0, 1 << 30), 0);
    assert_pending(tow_request_post(request));
    wait_until(one_is_held_alone, &(size_t){1});
    pthread_t thread;
    void *in_flight;
    assert_int_equal(pthread_create(&thread, NULL, cancel, request), 0);
    assert_pending(tow_request_wait(request, 50));
    cufile_double_release();
    pthread_join(thread, &in_flight);
    assert_null(in_flight);
    assert_fails(tow_request_status(request), TOW_ERR_CANCELED, "cancelled");

    assert_pending(tow_request_post(request));
    withdraw(agent, gpu, POOL);
    assert_int_equal(counted.in_flight + counted.buffers, 0);
    assert_fails(tow_request_status(request), TOW_ERR_NOT_REGISTERED, "deregistered");
    tow_request_release(request);
}

static void failing_polls_are_repeated_and_then_given_up(void **state)
{
    cufile_double_spoil(CUFILE_FAULT_POLL, 1, 3);
    round_trip(agent, gpu, BLOCK, 0, "cufile");
    cufile_double_spoil(CUFILE_FAULT_POLL, 1, SIZE_MAX);
    cufile_double_spoil(CUFILE_FAULT_HOLD, 1, 1);
    tow_request *request = of_blocks(TOW_WRITE, 4, 0);
    assert_fails(run(request), TOW_ERR_IO, "cuFileBatchIOGetStatus");
    assert_int_equal(counted.in_flight, 0);
    cufile_double_spoil(CUFILE_FAULT_POLL, 1, 0);
    assert_ok(run(request));
    tow_request_release(request);
}

static void check_refusal(enum cufile_fault fault, const char *words)
{
    cufile_double_spoil(fault, 1, SIZE_MAX);
    tow_request *request = of_blocks(TOW_WRITE, POOL / BLOCK, 0);
    assert_ok(run(request));
    assert_on_disk(gpu, POOL);
    assert_string_equal(tow_request_route(request), "file");
    assert_contains(about_cufile(request).reason, words);
    tow_request_release(request);
    round_trip(agent, gpu, BLOCK, 0, "file");
    assert_int_equal(warnings, 1);
    assert_in_range(counted.file_registrations + counted.buffer_registrations, 1, 2);

    request = of_blocks(TOW_WRITE, 4, TOW_REQUEST_DIRECT);
    assert_fails(run(request), TOW_ERR_UNSUPPORTED, words);
    tow_request_release(request);
    tow_agent *strict = agent_with(SETTINGS({"direct_storage", "Yes"}));
    request = of_lists(strict, TOW_READ, list_of(gpu, BLOCK, 0, 1), list_of(disk, BLOCK, 0, 1), 0);
    assert_fails(run(request), TOW_ERR_UNSUPPORTED, words);
    tow_request_release(request);
    assert_ok(tow_agent_destroy(strict));
}

static void a_refused_file_is_staged(void **state)
{
    check_refusal(CUFILE_FAULT_FILE, path);
}

static void a_refused_buffer_goes_unregistered(void **state)
{
    tow_log_set_handler(count_warning, "could not be pinned");
    cufile_double_spoil(CUFILE_FAULT_BUFFER, 1, SIZE_MAX);
    round_trip(agent, gpu + BLOCK, POOL - BLOCK, TOW_REQUEST_DIRECT, "cufile");
    assert_int_equal(counted.buffer_registrations, 1);
    uint64_t other = allocate(0, BLOCK, false);
    enrol(agent, other, BLOCK);
    round_trip(agent, other, BLOCK, TOW_REQUEST_DIRECT, "cufile");
    assert_int_equal(counted.unregistered_entries, counted.entries);
    assert_int_equal(warnings, 1);
    withdraw(agent, other, BLOCK);
    give_back(other);
    tow_log_set_handler(count_warning, "host memory");
}

static void a_refused_batch_is_staged(void **state)
{
    check_refusal(CUFILE_FAULT_SUBMIT, "cuFileBatchIOSubmit");
}

static void a_refused_entry_is_staged(void **state)
{
    check_refusal(CUFILE_FAULT_INVALID, "is invalid");
}

static void managed_memory_is_staged(void **state)
{
    uint64_t managed = allocate(0, BLOCK, true);
    enrol(agent, managed, BLOCK);
    round_trip(agent, managed, BLOCK, 0, "file");
    withdraw(agent, managed, BLOCK);
    give_back(managed);
}

static void virtual_and_stream_ordered_memory_go_direct_on_each_gpu(void **state)
{
    for (int i = 0; i < 4; i++) {
        uint64_t place = gpu_alloc(POOL, i % 2 ? GPU_VIRTUAL : GPU_POOLED, i / 2);
        enrol(agent, place, POOL);
        round_trip(agent, place + 5, POOL - 5, TOW_REQUEST_DIRECT, "cufile");
        withdraw(agent, place, POOL);
    }
}

static void a_range_that_is_mapped_anew_uses_its_new_pages(void **state)
{
    uint64_t place = gpu_alloc(POOL, GPU_VIRTUAL, 0);
    enrol(agent, place, POOL);
    round_trip(agent, place, POOL, TOW_REQUEST_DIRECT, "cufile");
    for (size_t half = 2; half--;) {
        gpu_unmap(place + half * POOL / 2, POOL / 2);
        gpu_map(place + half * POOL / 2, POOL / 2, 0);
        round_trip(agent, place, POOL, TOW_REQUEST_DIRECT, "cufile");
    }
    withdraw(agent, place, POOL);
    gpu_unmap(place, POOL);
}

static void a_closed_descriptor_fails_the_request(void **state)
{
    tow_request *request = of_blocks(TOW_WRITE, 4, 0);
    assert_ok(run(request));
    int stranger = open("/dev/null", O_RDWR);
    assert_int_equal(dup2(stranger, fd), fd);
    close(stranger);
    assert_fails(run(request), TOW_ERR_IO, "has been closed");
    assert_int_equal(counted.entries, 4);
    tow_request_release(request);
}

/* Two callers take turns, so each often uses a file while the other's number is free. */
static void files_that_are_never_deregistered_do_not_pile_up(void **state)
{
    int kept = fd, held[2] = {-1, -1};
    char names[5][80];
    size_t before = open_descriptors();
    for (size_t round = 0; round < 300; round++) {
        size_t caller = random_below(2), file = random_below(5);
        snprintf(names[file], sizeof(names[file]), "%s-%zu", path, file);
        close(held[caller]);
        held[caller] = fd = open(names[file], O_RDWR | O_CREAT, 0600);
        enrol(agent, disk = place_of(TOW_MEM_FILE, (uint64_t)fd, 0), 0);
        if (random_below(2)) {
            close(held[!caller]);
            held[!caller] = -1;
        }
        round_trip(agent, gpu, BLOCK, 0, "cufile");
    }
    assert_in_range(counted.files, 1, 8);
    assert_in_range(open_descriptors(), 0, before + 24);
    for (size_t i = 0; i < 5; i++)
        unlink(names[i]);
    close(held[0]);
    close(held[1]);
    fd = kept;
}

/* cuFile closes descriptors of its own as it lets go of a file. */
static void deregistration_keeps_a_lock_on_the_file(void **state)
{
    struct flock lock = {F_WRLCK, SEEK_SET};
    assert_int_equal(fcntl(fd, F_SETLK, &lock), 0);
    for (int round = 0; round < 3; round++) {
        round_trip(agent, gpu, BLOCK, 0, "cufile");
        withdraw(agent, disk, 0);
        enrol(agent, disk, 0);
    }
    assert_int_equal(fcntl(fd, F_OFD_GETLK, &lock), 0);
    assert_int_equal(lock.l_pid, getpid());
    assert_int_equal(counted.file_registrations, 1);
    assert_int_equal(fcntl(fd, F_SETLK, &(struct flock){F_UNLCK, SEEK_SET}), 0);
}

static void bad_settings_and_flags_are_named(void **state)
{
    assert_fails(tow_storage_configure(agent, "cufile", SETTINGS({"batch", "129"})),
                 TOW_ERR_INVALID, "batch");
    assert_fails(tow_storage_configure(agent, "cufile", SETTINGS({"register", "fast"})),
                 TOW_ERR_INVALID, "fast");
    assert_fails(try_lists(agent, TOW_READ, list_of(gpu, 1, 0, 1), list_of(gpu, 1, 0, 1),
                           TOW_REQUEST_DIRECT, &(tow_request *){0}),
                 TOW_ERR_INVALID, "direct");
    assert_ok(tow_storage_configure(agent, "cufile", SETTINGS({"register", "Off"})));
    round_trip(agent, gpu, POOL, 0, "cufile");
    assert_int_equal(counted.buffer_registrations, 0);
}

static void nixl_parameters_lower_the_limits(void **state)
{
    struct nx_params params = {0};
    assert_int_equal(nx_params_set(&params, "max_request_size", "65536"), NX_SUCCESS);
    assert_int_equal(nx_params_set(&params, "batch_limit", "2"), NX_SUCCESS);
    assert_int_equal(nx_params_set(&params, "batch_pool_size", "1"), NX_SUCCESS);
    assert_int_equal(nx_gds_plugin.open(agent, &params), NX_SUCCESS);
    round_trip(agent, gpu, POOL, 0, "cufile");
    assert_int_equal(counted.longest_entry, 65536);
    assert_int_equal(counted.most_in_flight, 2);
    assert_int_equal(nx_gds_mt_plugin.open(agent, &params), NX_SUCCESS);
    assert_int_equal(nx_params_set(&params, "thread_count", "many"), NX_SUCCESS);
    assert_int_equal(nx_gds_mt_plugin.open(agent, &params), NX_BACKEND);
    nx_params_free(&params);
}

/* It is last, since the filter stays. */
static void durable_writes_are_synced(void **state)
{
    round_trip(agent, gpu, POOL, TOW_REQUEST_DURABLE, "cufile");
    refuse_system_call(SYS_fdatasync, EIO);
    round_trip(agent, gpu, POOL, 0, "cufile");
    tow_request *request = of_blocks(TOW_WRITE, 4, TOW_REQUEST_DURABLE);
    assert_fails(run(request), TOW_ERR_IO, "cannot sync");
    assert_failed_blocks(request, 4, 0, 4);
    tow_request_release(request);

    int synced = open(path, O_RDWR | O_DSYNC);
    uint64_t place = place_of(TOW_MEM_FILE, (uint64_t)synced, 0);
    enrol(agent, place, 0);
    request = of_lists(agent, TOW_WRITE, list_of(gpu, 1, 0, 1), list_of(place, 1, 0, 1), 0);
    assert_fails(run(request), TOW_ERR_IO, "cannot sync");
    tow_request_release(request);

    /* The file with O_DSYNC is synced even if the request's last file needs no sync. */
    tow_list *both = list_of(place, 1, 0, 1);
    list_add(both, disk + BLOCK, 1);
    request = of_lists(agent, TOW_WRITE, list_of(gpu, 1, 1, 2), both, 0);
    assert_fails(run(request), TOW_ERR_IO, "cannot sync");
    tow_request_release(request);
    withdraw(agent, place, 0);
    close(synced);
}

static const struct lack {
    const char *name, *variable, *value, *words;
    bool has_gpu;
} lacks[] = {
    {"driver", "TOW_CUDA_LIB", "/absent/libcuda.so.1", "libcuda.so.1"},
    {"device", "CUDA_DOUBLE_NO_DEVICES", "1", "no GPU"},
    {"library", "TOW_CUFILE_LIB", "/absent/libcufile.so.0", "libcufile.so.0", true},
    {"opening", "CUFILE_DOUBLE_NO_DRIVER", "1", "nvidia-fs", true},
    {"consent", "TOW_CUFILE", "Off", "TOW_CUFILE"},
};
static const struct lack *lack;

static void the_file_route_takes_over(void **state)
{
    setup(state);
    round_trip(agent, gpu, POOL, 0, "file");
    assert_int_equal(warnings, 1);
    assert_contains(about_cufile(NULL).reason, lack->words);
    for (int fresh = 0; fresh < 2; fresh++) {
        assert_fails(try_lists(agent, TOW_READ, list_of(gpu, 1, 0, 1), list_of(disk, 1, 0, 1),
                               TOW_REQUEST_DIRECT, &(tow_request *){0}),
                     TOW_ERR_NO_ROUTE, lack->words);
        assert_ok(tow_agent_destroy(agent));
        agent = agent_with(NULL);
    }
    teardown(state);
}

static void the_route_says_what_it_lacks(void **state)
{
    assert_ok(tow_agent_create("cufile", NULL, &agent));
    if (lack->has_gpu)
        enter(0);
    assert_fails(tow_storage_configure(agent, "cufile", SETTINGS({"depth", "0"})), TOW_ERR_INVALID,
                 "depth");
    assert_fails(tow_storage_configure(agent, "cufile", NULL), TOW_ERR_UNSUPPORTED, lack->words);
    tow_route_info info = about_cufile(NULL);
    assert_true(!info.usable && strstr(info.reason, lack->words));
    assert_int_equal(nx_gds_plugin.open(agent, &(struct nx_params){0}), NX_SUCCESS);
    assert_ok(tow_agent_destroy(agent));
    assert_int_equal(counted.opens + counted.misuses, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
    for (size_t i = 0; argc > 1 && i < TOW_COUNT(lacks); i++)
        lack = strcmp(argv[1], lacks[i].name) == 0 ? &lacks[i] : lack;
    tow_log_set_handler(count_warning, lack ? "cufile" : "host memory");
    if (lack) {
        setenv(lack->variable, lack->value, 1);
        if (!lack->has_gpu)
            cmocka_set_skip_filter("the_file_route_takes_over");
        const struct CMUnitTest tests[] = {cmocka_unit_test(the_file_route_takes_over),
                                           cmocka_unit_test(the_route_says_what_it_lacks)};
        return cmocka_run_group_tests(tests, NULL, NULL);
    }
    const struct CMUnitTest tests[] = {
        TEST(cufile_opens_in_the_context_of_the_first_gpu_memory_that_meets_a_file),
        TEST(adjacent_blocks_share_entries_and_long_ones_are_cut),
        TEST(a_buffer_is_registered_once_while_any_region_has_it),
        TEST(overlapping_and_unregistered_memory_borrow_what_is_registered),
        TEST(memory_at_a_freed_buffers_address_is_registered_afresh),
        TEST(the_applications_own_registration_is_used_and_left),
        TEST(one_request_spans_two_gpus),
        TEST(a_failed_entry_is_kept_past_a_short_and_a_late_one),
        TEST(short_entries_are_resumed_and_excess_is_a_failure),
        TEST(only_the_blocks_past_the_end_fail),
        TEST(agents_share_one_window),
        TEST(a_late_entry_holds_up_no_other_request),
        TEST(stalled_files_spare_their_filesystem),
        TEST(a_filesystem_with_many_stalled_files_spares_another),
        TEST(cancel_waits_for_what_cufile_has),
        TEST(failing_polls_are_repeated_and_then_given_up),
        TEST(a_refused_file_is_staged),
        TEST(a_refused_buffer_goes_unregistered),
        TEST(a_refused_batch_is_staged),
        TEST(a_refused_entry_is_staged),
        TEST(managed_memory_is_staged),
        TEST(virtual_and_stream_ordered_memory_go_direct_on_each_gpu),
        TEST(a_range_that_is_mapped_anew_uses_its_new_pages),
        TEST(a_closed_descriptor_fails_the_request),
        TEST(files_that_are_never_deregistered_do_not_pile_up),
        TEST(deregistration_keeps_a_lock_on_the_file),
        TEST(bad_settings_and_flags_are_named),
        TEST(nixl_parameters_lower_the_limits),
        TEST(durable_writes_are_synced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
