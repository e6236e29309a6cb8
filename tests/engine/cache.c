/* The registration cache. O_DIRECT moves the pages that io_uring has pinned, whatever is mapped at
 * their address by now, so a stale entry shows as wrong bytes. */
#include "support/pair.h"
#include "support/place.h"
#include "support/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())

struct bench {
    tow_agent *agent;
    int fd;
    uint64_t file;
};

static struct bench open_bench(const tow_setting *settings)
{
    struct bench bench = {.fd = open(".", O_TMPFILE | O_RDWR, 0600)};
    char mode[64];
    uint64_t device;
    snprintf(mode, sizeof(mode), "rw,direct:/proc/self/fd/%d", bench.fd);
    assert_ok(tow_agent_create("a", settings, &bench.agent));
    assert_ok(tow_storage_open(bench.agent, TOW_MEM_FILE, mode, 0, &device));
    bench.file = device;
    return bench;
}

static void close_bench(struct bench bench)
{
    assert_ok(tow_agent_destroy(bench.agent));
    close(bench.fd);
}

static tow_cache_stats stats_of(tow_agent *agent)
{
    tow_cache_stats stats = {.size = sizeof(stats)};
    assert_ok(tow_cache_query(agent, &stats));
    return stats;
}

static tow_request *writer(struct bench bench, const char *bytes, size_t size, uint64_t offset)
{
    tow_list *local = list_of((uintptr_t)bytes, size, 0, 1), *remote;
    tow_request *request = NULL;
    assert_ok(tow_list_create(TOW_MEM_FILE, &remote));
    assert_ok(tow_list_add(remote, offset, size, bench.file));
    assert_ok(tow_request_create(bench.agent, TOW_WRITE, local, NULL, remote,
                                 TOW_REQUEST_UNREGISTERED, &request));
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return request;
}

static bool writes_present_bytes(struct bench bench, tow_request *request, char *bytes, size_t size,
                                 uint64_t offset)
{
    char *back = malloc(size);
    random_fill(bytes, size);
    bool right = run(request) == TOW_OK &&
                 pread(bench.fd, back, size, (off_t)offset) == (ssize_t)size &&
                 memcmp(back, bytes, size) == 0;
    free(back);
    return right;
}

static void use(struct bench bench, char *bytes, size_t size)
{
    tow_request *request = writer(bench, bytes, size, 0);
    assert_true(writes_present_bytes(bench, request, bytes, size, 0));
    tow_request_release(request);
}

static void map_at(char *address, size_t size)
{
    assert_ptr_equal(
        mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        address);
}

/* Gives the range new pages, in one of four ways. */
static void replace_pages(char *address, size_t size, uint64_t how)
{
    char *other = pages_map(size);
    if (how == 0)
        assert_int_equal(madvise(address, size, MADV_DONTNEED), 0);
    if (how == 1)
        map_at(address, size);
    if (how == 2)
        assert_ptr_equal(mremap(other, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address),
                         address);
    /* Page by page, since older kernels move only one mapping at a time. */
    for (size_t at = 0; how == 3 && at < size; at += PAGE)
        assert_ptr_equal(mremap(address + at, PAGE, PAGE,
                                MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, other + at),
                         other + at);
    if (how != 2)
        munmap(other, size);
}

/* Without it the other tests could not fail. */
static void a_pin_that_nobody_invalidates_moves_the_old_pages(void **state)
{
    struct bench bench = open_bench(NULL);
    tow_domain *domain;
    tow_registration *registration;
    char *bytes = pages_map(PAGE);
    assert_ok(tow_domain_open(bench.agent, "file", &domain));
    assert_ok(tow_domain_register(domain, bytes, PAGE, 0, &registration));
    tow_request *request = writer(bench, bytes, PAGE, 0);
    assert_true(writes_present_bytes(bench, request, bytes, PAGE, 0));
    map_at(bytes, PAGE);
    assert_false(writes_present_bytes(bench, request, bytes, PAGE, 0));
    tow_request_release(request);
    assert_ok(tow_domain_close(domain));
    close_bench(bench);
}

enum {
    PAGES = 64,
    MOST_REGIONS = 5,
    MOST_PAGES = 24,
    MOST_UNRELEASED = 3
};

/* Ranges of pages, the least recently used first. */
struct model {
    struct span {
        size_t start, end;
    } at[MOST_REGIONS];
    size_t count;
    tow_cache_stats stats;
};

static struct span take_out(struct model *model, size_t i)
{
    struct span span = model->at[i];
    memmove(&model->at[i], &model->at[i + 1], (--model->count - i) * sizeof(span));
    model->stats.bytes -= (span.end - span.start) * PAGE;
    return span;
}

static void model_use(struct model *model, struct span wanted)
{
    size_t found = model->count;
    for (size_t i = 0; i < model->count; i++) {
        if (model->at[i].start <= wanted.start && model->at[i].end >= wanted.end &&
            (found == model->count || model->at[i].start < model->at[found].start))
            found = i;
    }
    *(found < model->count ? &model->stats.hits : &model->stats.misses) += 1;
    wanted = found < model->count ? take_out(model, found) : wanted;
    size_t size = (wanted.end - wanted.start) * PAGE;
    for (; model->count == MOST_REGIONS || model->stats.bytes + size > MOST_PAGES * PAGE;
         model->stats.evictions++)
        take_out(model, 0);
    model->at[model->count++] = wanted;
    model->stats.bytes += size;
}

static void model_lose(struct model *model, struct span lost)
{
    for (size_t i = model->count; i--;) {
        if (model->at[i].start < lost.end && model->at[i].end > lost.start) {
            take_out(model, i);
            model->stats.invalidations++;
        }
    }
}

static void the_cache_matches_a_model(void **state)
{
    char size[32], unreleased[32];
    snprintf(size, sizeof(size), "%zu KiB", MOST_PAGES * PAGE / KIB);
    snprintf(unreleased, sizeof(unreleased), "%zu", MOST_UNRELEASED * PAGE);
    struct bench bench = open_bench((tow_setting[]){
        {"cache_regions", "5"}, {"cache_size", size}, {"cache_unreleased", unreleased}, {0}});
    struct model model = {0};
    char *arena = pages_map(PAGES * PAGE);
    assert_true(stats_of(bench.agent).watching);
    for (int step = 0; step < 3000; step++) {
        /* A range's length follows from its start, so no two entries start alike. */
        size_t start = random_below(random_below(2) ? 8 : PAGES - 10);
        struct span span = {start, start + 1 + start * 7 % 10};
        if (random_below(5)) {
            use(bench, arena + start * PAGE, (span.end - start) * PAGE);
            model_use(&model, span);
        } else {
            replace_pages(arena + start * PAGE, (span.end - start) * PAGE, random_below(4));
            model_lose(&model, span);
        }
        if (random_below(2)) /* asking also catches up, which must not be needed */
            continue;
        tow_cache_stats stats = stats_of(bench.agent);
        assert_int_equal(stats.hits, model.stats.hits);
        assert_int_equal(stats.misses, model.stats.misses);
        assert_int_equal(stats.evictions, model.stats.evictions);
        assert_int_equal(stats.invalidations, model.stats.invalidations);
        assert_int_equal(stats.bytes - stats.unreleased_bytes, model.stats.bytes);
        assert_in_range(stats.regions, model.count, MOST_REGIONS);
        assert_in_range(stats.bytes, 0, MOST_PAGES * PAGE);
        assert_in_range(stats.unreleased_bytes, 0, MOST_UNRELEASED * PAGE);
    }
    assert_true(model.stats.hits > 100 && model.stats.evictions > 100);
    assert_ok(tow_cache_flush(bench.agent));
    assert_int_equal(stats_of(bench.agent).regions, 0);
    close_bench(bench);
}

static void a_repost_moves_the_pages_that_are_there_now(void **state)
{
    struct bench bench = open_bench((tow_setting[]){{"cache_regions", "1"}, {0}});
    char *bytes = pages_map(8 * PAGE);
    for (uint64_t how = 0; how < 4; how++) {
        tow_request *request = writer(bench, bytes, 4 * PAGE, 0);
        assert_true(writes_present_bytes(bench, request, bytes, 4 * PAGE, 0));
        use(bench, bytes + 4 * PAGE, PAGE); /* past the limit, with nothing to evict */
        replace_pages(bytes + PAGE, PAGE, how);
        assert_true(writes_present_bytes(bench, request, bytes, 4 * PAGE, 0));
        assert_int_equal(stats_of(bench.agent).bytes, 4 * PAGE);
        tow_request_release(request);
    }
    close_bench(bench);
}

/* The worker that ends a request may be preempted by the waiter that it wakes. */
static void a_released_request_uses_nothing(void **state)
{
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
    assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
    struct bench bench = open_bench(NULL);
    char *bytes = pages_map(PAGE);
    uint64_t left = 0;
    for (int round = 0; round < 2000; round++) {
        use(bench, bytes, PAGE);
        assert_ok(tow_cache_flush(bench.agent));
        left += stats_of(bench.agent).regions;
    }
    close_bench(bench);
    assert_int_equal(sched_setaffinity(0, sizeof(all), &all), 0);
    assert_int_equal(left, 0);
}

/* No event tells of SHM_REMAP. */
static void a_flush_reaches_what_is_in_use(void **state)
{
    struct bench bench = open_bench(NULL);
    char *bytes = pages_map(PAGE);
    tow_request *held = writer(bench, bytes, PAGE, 0);
    assert_true(writes_present_bytes(bench, held, bytes, PAGE, 0));
    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    void *attached = shmat(segment, bytes, SHM_REMAP);
    shmctl(segment, IPC_RMID, NULL);
    assert_ptr_equal(attached, bytes);
    assert_ok(tow_cache_flush(bench.agent));
    use(bench, bytes, PAGE);
    assert_true(writes_present_bytes(bench, held, bytes, PAGE, 0));
    tow_request_release(held);
    close_bench(bench);
    shmdt(bytes);
}

struct churner {
    pthread_t thread;
    struct bench bench;
    uint64_t offset;
    bool right;
};

/* One thread's munmap hands its address to the other's mmap before the kernel has told of it. */
static void *churn(void *arg)
{
    struct churner *churner = arg;
    for (int round = 0; churner->right && round < 400; round++) {
        char *bytes = pages_map(4 * PAGE);
        tow_request *request = writer(churner->bench, bytes, 4 * PAGE, churner->offset);
        churner->right =
            writes_present_bytes(churner->bench, request, bytes, 4 * PAGE, churner->offset);
        tow_request_release(request);
        munmap(bytes, 4 * PAGE);
    }
    return NULL;
}

static void threads_reuse_each_others_addresses(void **state)
{
    struct bench bench = open_bench(NULL);
    struct churner churners[4];
    for (size_t i = 0; i < TOW_COUNT(churners); i++) {
        churners[i] = (struct churner){.bench = bench, .offset = i * MIB, .right = true};
        pthread_create(&churners[i].thread, NULL, churn, &churners[i]);
    }
    for (size_t i = 0; i < TOW_COUNT(churners); i++)
        pthread_join(churners[i].thread, NULL);
    for (size_t i = 0; i < TOW_COUNT(churners); i++)
        assert_true(churners[i].right);
    close_bench(bench);
}

/* The kernel lists a ring's buffers as "0xaddress/size". */
static bool is_unpinned(void *address)
{
    char line[128], wanted[32];
    bool listed = false;
    snprintf(wanted, sizeof(wanted), "%p/", address);
    for (int fd = 0; fd < 100; fd++) {
        snprintf(line, sizeof(line), "/proc/self/fdinfo/%d", fd);
        FILE *about = fopen(line, "r");
        while (about && fgets(line, sizeof(line), about))
            listed |= strstr(line, wanted) != NULL;
        if (about)
            fclose(about);
    }
    return !listed;
}

static bool is_pinned(void *address)
{
    return !is_unpinned(address);
}

static void unmapped_memory_is_released_without_another_call(void **state)
{
    struct bench bench = open_bench((tow_setting[]){{"cache_unreleased", "1M"}, {0}});
    char *bytes = pages_map(2 * MIB);
    use(bench, bytes, 2 * MIB);
    wait_until(is_pinned, bytes);
    munmap(bytes, 2 * MIB);
    wait_until(is_unpinned, bytes);
    close_bench(bench);
}

static void alignment_widens_and_the_overhead_is_estimated(void **state)
{
    tow_agent *refused;
    assert_fails(tow_agent_create("a", (tow_setting[]){{"cache_alignment", "3K"}, {0}}, &refused),
                 TOW_ERR_INVALID, "power of two");
    struct bench bench = open_bench((tow_setting[]){
        {"cache_alignment", "1 MiB"}, {"cache_overhead", "500 ms"}, {"cache_size", "inf"}, {0}});
    char *bytes;
    assert_ok(tow_alloc(4 * MIB, (void **)&bytes));
    for (size_t at = 0; at < 2 * MIB; at += MIB / 4)
        use(bench, bytes + at, PAGE);
    assert_int_equal(stats_of(bench.agent).misses, 2);
    assert_int_equal(madvise(bytes, PAGE, MADV_REMOVE), 0);
    use(bench, bytes, PAGE);
    uint64_t duration, margin;
    tow_request *request = writer(bench, bytes, PAGE, 0);
    assert_ok(tow_request_estimate(request, &duration, &margin));
    assert_true(duration > 500 * TOW_MS);
    tow_request_release(request);
    assert_ok(tow_free(bytes));
    close_bench(bench);
}

static void no_peer_reaches_cached_memory(void **state)
{
    struct pair *pair = *state;
    tow_list *local = list_of((uintptr_t)pair->local, KIB, 2 * KIB, 1000);
    tow_list *remote = list_of(pair->remote, KIB, KIB, 1000), *nowhere = list_of(4096, 1, 0, 1000);
    tow_request *request;
    remote_meet(&pair->target, pair->agent);
    assert_ok(tow_deregister(pair->agent, pair->local, POOL));
    assert_fails(tow_request_create(pair->agent, TOW_READ, nowhere, pair->peer, remote,
                                    TOW_REQUEST_UNREGISTERED, &request),
                 TOW_ERR_INVALID, "no readable host memory");
    assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 1));
    assert_ok(tow_request_create(pair->agent, TOW_READ, local, pair->peer, remote,
                                 TOW_REQUEST_UNREGISTERED, &request));
    assert_ok(run(request));
    assert_true(all_bytes_are(pair->local + 1998 * KIB, KIB, 1));
    assert_int_equal(stats_of(pair->agent).regions, 1);
    assert_fails(remote_call(&pair->target, REMOTE_WRITE_ONCE, pair->remote,
                             (uintptr_t)pair->local + KIB, KIB),
                 TOW_ERR_NOT_REGISTERED, "region");
    remote_meet(&pair->target, pair->agent);
    assert_fails(remote_call(&pair->target, REMOTE_WRITE_ONCE, pair->remote,
                             (uintptr_t)pair->local + KIB, KIB),
                 TOW_ERR_NOT_REGISTERED, "region");
    assert_true(all_bytes_are(pair->local + KIB, KIB, 0));
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
    tow_list_destroy(nowhere);
}

static void count_refusal(void *count, tow_log_level level, const char *line)
{
    *(atomic_int *)count += strstr(line, "userfaultfd is refused") != NULL;
}

static void without_userfaultfd_only_our_own_memory_is_kept(void **state)
{
    static atomic_int refusals;
    tow_log_set_handler(count_refusal, &refusals);
    assert_ok(tow_log_set_level("info"));
    refuse_system_call(SYS_userfaultfd, EPERM);
    struct bench bench = open_bench(NULL);
    char *bytes = pages_map(4 * PAGE);
    for (uint64_t how = 0; how < 4; how++) {
        use(bench, bytes, 4 * PAGE);
        replace_pages(bytes, 4 * PAGE, how);
    }
    tow_cache_stats stats = stats_of(bench.agent);
    assert_true(!stats.watching && stats.regions == 0 && stats.hits == 0);
    for (uint64_t round = 1; round < 5; round++) {
        assert_ok(tow_alloc(MIB, (void **)&bytes));
        use(bench, bytes, MIB);
        use(bench, bytes, PAGE);
        assert_int_equal(stats_of(bench.agent).hits, round);
        assert_ok(tow_free(bytes));
    }
    close_bench(bench);
    assert_int_equal(refusals, 1);
}

static void without_userfaultfd_a_hole_in_our_own_memory_is_noticed(void **state)
{
    struct bench bench = open_bench(NULL);
    char *bytes;
    assert_ok(tow_alloc(MIB, (void **)&bytes));
    tow_request *earlier = writer(bench, bytes, MIB, 0);
    for (int round = 0; round < 3; round++) {
        use(bench, bytes, MIB);
        assert_int_equal(madvise(bytes + PAGE, PAGE, MADV_REMOVE), 0);
        assert_true(writes_present_bytes(bench, earlier, bytes, MIB, 0));
    }
    assert_false(stats_of(bench.agent).watching);
    tow_request_release(earlier);
    close_bench(bench);
    assert_ok(tow_free(bytes));
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    if (!system_call_allowed(SYS_io_uring_setup, "io_uring") ||
        !system_call_allowed(SYS_userfaultfd, "userfaultfd"))
        return 77;
    const struct CMUnitTest refused[] = {
        cmocka_unit_test(without_userfaultfd_only_our_own_memory_is_kept),
        cmocka_unit_test(without_userfaultfd_a_hole_in_our_own_memory_is_noticed),
    };
    const struct CMUnitTest tests[] = {
        /* These two come first, since nothing is widened just after a discard. */
        PAIR_TEST(no_peer_reaches_cached_memory),
        cmocka_unit_test(alignment_widens_and_the_overhead_is_estimated),
        cmocka_unit_test(a_pin_that_nobody_invalidates_moves_the_old_pages),
        cmocka_unit_test(the_cache_matches_a_model),
        cmocka_unit_test(a_repost_moves_the_pages_that_are_there_now),
        cmocka_unit_test(a_released_request_uses_nothing),
        cmocka_unit_test(a_flush_reaches_what_is_in_use),
        cmocka_unit_test(threads_reuse_each_others_addresses),
        cmocka_unit_test(unmapped_memory_is_released_without_another_call),
    };
    int status = 1;
    pid_t child = fork();
    if (child == 0)
        return cmocka_run_group_tests(refused, NULL, NULL) != 0;
    waitpid(child, &status, 0);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0 || status != 0;
}
