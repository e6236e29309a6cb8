/* Memory domains, one by one. */
#include "support/pair.h"
#include "support/payload.h"

#include "base/util.h"

#include <arpa/inet.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static tow_domain *open_domain(tow_agent *agent, const char *name)
{
    tow_domain *domain = NULL;
    assert_ok(tow_domain_open(agent, name, &domain));
    return domain;
}

static void never(void *arg, tow_status status)
{
    fail();
}

static void each_domain_does_what_its_query_says(void **state)
{
    struct pair *pair = *state;
    tow_domain_info info, again;
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    size_t usable = 0;
    for (size_t i = 0; tow_agent_domain(pair->agent, i, &info) == TOW_OK; i++) {
        tow_domain *domain;
        if (!info.usable) {
            assert_fails(tow_domain_open(pair->agent, info.name, &domain), TOW_ERR_NO_ROUTE,
                         info.reason);
            continue;
        }
        usable++;
        domain = open_domain(pair->agent, info.name);
        assert_ok(tow_domain_query(domain, &again));
        assert_int_equal(again.operations, info.operations);
        tow_registration *registration;
        tow_bytes key = {0};
        tow_memory type = TOW_MEM_FILE;
        assert_ok(tow_domain_register(domain, pair->local, MIB, 0, &registration));
        assert_ok(tow_domain_detect(domain, pair->local, MIB, &type));
        assert_int_equal(type, TOW_MEM_HOST);
        assert_int_equal(tow_domain_pack_key(registration, &key),
                         info.operations & TOW_DOMAIN_KEY ? TOW_OK : TOW_ERR_UNSUPPORTED);
        assert_int_equal(
            tow_domain_reaches(domain, (void *)&loopback, sizeof(loopback), TOW_REACH_LOCAL),
            info.operations & TOW_DOMAIN_SOCKADDR ? TOW_OK : TOW_ERR_UNSUPPORTED);
        if (!(info.operations & TOW_DOMAIN_INVALIDATE))
            assert_fails(tow_domain_deregister(registration, &(tow_completion){never}),
                         TOW_ERR_UNSUPPORTED, "cannot invalidate");
        assert_fails(tow_deregister(pair->agent, pair->local, MIB), TOW_ERR_NOT_REGISTERED,
                     "block");
        assert_fails(tow_domain_free(registration), TOW_ERR_INVALID, "the caller's");
        tow_bytes_free(&key);
        assert_ok(tow_domain_close(domain));
    }
    assert_true(usable >= 4);
    assert_fails(tow_domain_open(pair->agent, "pigeon", &(tow_domain *){0}), TOW_ERR_NOT_FOUND,
                 "pigeon");
}

static bool maps_mention(const char *words)
{
    char line[512];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof(line), maps))
        found |= strstr(line, words) != NULL;
    fclose(maps);
    return found;
}

static size_t resident_pages(void *address, size_t size)
{
    unsigned char flags[1024];
    size_t count = 0;
    assert_int_equal(mincore(address, size, flags), 0);
    for (size_t i = 0; i < size / (size_t)getpagesize(); i++)
        count += flags[i] & 1;
    return count;
}

static void an_allocation_has_a_name_and_takes_the_first_method_that_works(void **state)
{
    struct pair *pair = *state;
    void *reserve =
        mmap(NULL, 2 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
    bool has_huge = reserve != MAP_FAILED && munmap(reserve, 2 * MIB) == 0;
    for (int shared = 0; shared < 2; shared++) {
        tow_domain *domain = open_domain(pair->agent, shared ? "SHM" : "tcp");
        tow_allocation made = {MIB + 1, .name = "kv cache",
                               .methods = {TOW_ALLOC_HUGE, TOW_ALLOC_PAGES}};
        tow_registration *registration;
        tow_location location;
        assert_ok(tow_domain_alloc(domain, &made, &registration));
        assert_int_equal(made.method, has_huge ? TOW_ALLOC_HUGE : TOW_ALLOC_PAGES);
        assert_int_equal(made.size, has_huge ? 2 * MIB : MIB + (size_t)getpagesize());
        char *bytes = made.address;
        assert_ok(tow_domain_locate(domain, bytes + 5000, 10, &location));
        assert_true(location.base == (uintptr_t)bytes && location.length == made.size);
        assert_true(location.writable && location.shared == shared);
        assert_string_equal(location.name, "kv cache");
        assert_true(!shared || maps_mention("kv cache"));

        /* Huge pages are taken at once. Before Linux 6.11, examining private memory faults in the
         * page that it starts in. */
        assert_true(has_huge || resident_pages(bytes + 64 * KIB, MIB - 64 * KIB) == 0);
        assert_ok(tow_domain_advise(registration, bytes + 1, MIB - 1, TOW_ADVISE_WILL_NEED));
        assert_int_equal(resident_pages(bytes, MIB), MIB / (size_t)getpagesize());
        assert_fails(tow_domain_advise(registration, bytes - 1, 2, TOW_ADVISE_NORMAL),
                     TOW_ERR_INVALID, "outside");
        assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, MIB, 4));
        assert_ok(pair_move(pair, TOW_READ, bytes, pair->remote, MIB));
        assert_true(all_bytes_are(bytes, MIB, 4));
        assert_ok(tow_domain_free(registration));
        assert_false(maps_mention("kv cache"));
        assert_fails(pair_move(pair, TOW_READ, bytes, pair->remote, 1), TOW_ERR_NOT_REGISTERED,
                     "block 0");
        assert_ok(tow_domain_close(domain));
    }
}

static void count_line(void *count, tow_log_level level, const char *line)
{
    ++*(int *)count;
}

static void a_failure_is_logged_unless_it_is_quiet(void **state)
{
    tow_domain *domain = open_domain(((struct pair *)*state)->agent, "shm");
    tow_registration *registration;
    int lines = 0;
    tow_log_set_handler(count_line, &lines);
    assert_fails(tow_domain_register(domain, (void *)4096, 1, TOW_REGISTER_QUIET, &registration),
                 TOW_ERR_INVALID, "no readable host memory");
    tow_allocation vast = {(size_t)1 << 60, .name = "vast",
                           .methods = {TOW_ALLOC_HUGE, TOW_ALLOC_DEVICE},
                           .flags = TOW_REGISTER_QUIET};
    assert_fails(tow_domain_alloc(domain, &vast, &registration), TOW_ERR_INVALID,
                 "\"vast\" (huge: ");
    assert_int_equal(lines, 0);
    assert_fails(tow_domain_register(domain, (void *)4096, 1, 0, &registration), TOW_ERR_INVALID,
                 "domain shm");
    tow_log_set_handler(NULL, NULL);
    assert_int_equal(lines, 1);
    assert_ok(tow_domain_close(domain));
}

static void a_key_reaches_its_range_by_its_own_domain_alone(void **state)
{
    const char *names[] = {"tcp", "shm"}, *routes[] = {"tcp", "map"};
    tow_agent *owner, *user;
    char local[100] = "text";
    payload_is_unordered = true;
    assert_ok(tow_agent_create("owner", NULL, &owner));
    assert_ok(tow_agent_create("user", NULL, &user));
    assert_ok(tow_register(user, local, sizeof(local), 0));
    tow_domain *here[] = {open_domain(user, names[0]), open_domain(user, names[1])};
    tow_domain *there[] = {open_domain(owner, names[0]), open_domain(owner, names[1])};
    for (size_t i = 0; i < 2; i++) {
        tow_allocation made = {.size = 100};
        tow_registration *registration;
        tow_bytes key;
        tow_remote remote;
        tow_request *request;
        assert_ok(tow_domain_alloc(there[i], &made, &registration));
        assert_ok(tow_domain_pack_key(registration, &key));
        assert_fails(tow_domain_unpack_key(here[!i], key.data, key.size, &remote), TOW_ERR_NO_ROUTE,
                     "not for domain");
        assert_fails(tow_domain_unpack_key(here[i], key.data, key.size - 1, &remote),
                     TOW_ERR_BAD_DATA, "damaged");
        assert_ok(tow_domain_unpack_key(here[i], key.data, key.size, &remote));
        assert_int_equal(remote.block.length, made.size);
        tow_list *from = list_of((uintptr_t)local, 5, 0, 1),
                 *to = list_of(remote.block.address, 5, 0, 1);
        assert_ok(tow_request_create(user, TOW_WRITE, from, remote.peer, to, 0, &request));
        assert_ok(run(request));
        assert_string_equal(tow_request_route(request), routes[i]);
        assert_string_equal(made.address, "text");
        tow_request_release(request);
        tow_list_destroy(from);
        tow_list_destroy(to);
        tow_bytes_free(&key);
    }
    assert_ok(tow_agent_destroy(owner));
    assert_ok(tow_agent_destroy(user));
    for (size_t i = 0; i < 2; i++) {
        assert_fails(tow_domain_query(there[i], &(tow_domain_info){0}), TOW_ERR_CLOSED, "closed");
        assert_ok(tow_domain_close(here[i]));
        assert_ok(tow_domain_close(there[i]));
    }
}

static void note(void *outcome, tow_status status)
{
    *(atomic_int *)outcome = status;
}

static bool has_ended(void *outcome)
{
    return *(atomic_int *)outcome != TOW_PENDING;
}

/* Most freezes catch the peer inside a copy. */
static void invalidation_completes_when_a_frozen_peer_has_left_the_range(void **state)
{
    pair_routes = "map";
    struct pair *pair = *state = pair_open(NULL);
    pair_routes = "auto";
    tow_domain *domain = open_domain(pair->agent, "shm");
    atomic_int outcome = TOW_OK;
    assert_ok(tow_deregister(pair->agent, pair->local, POOL));
    assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 1));
    for (int attempt = 0; has_ended(&outcome); attempt++) {
        tow_registration *registration;
        assert_true(attempt < 100);
        assert_ok(tow_domain_register(domain, pair->local, POOL, 0, &registration));
        remote_meet(&pair->target, pair->agent);
        assert_pending(remote_call(&pair->target, REMOTE_WRITE_FOR_EVER, pair->remote,
                                   (uintptr_t)pair->local, POOL));
        usleep(20000);
        remote_freeze(&pair->target);
        outcome = TOW_PENDING;
        assert_ok(tow_domain_deregister(registration, &(tow_completion){note, &outcome}));
        usleep(20000);
        if (has_ended(&outcome))
            remote_thaw(&pair->target);
    }
    remote_thaw(&pair->target);
    wait_until(has_ended, &outcome);
    assert_int_equal(outcome, TOW_OK);
    memset(pair->local, 2, POOL);
    assert_ok(remote_call(&pair->target, REMOTE_CLOSE, 0, 0, 0));
    assert_true(all_bytes_are(pair->local, POOL, 2));
    assert_ok(tow_domain_close(domain));
}

/* Nothing is sent, and the address is one that is reserved for documentation. */
static void an_address_of_no_host_is_not_local(void **state)
{
    tow_domain *domain = open_domain(((struct pair *)*state)->agent, "tcp");
    struct sockaddr_in address = {AF_INET, htons(80), {inet_addr("192.0.2.1")}};
    assert_fails(tow_domain_reaches(domain, (void *)&address, sizeof(address), TOW_REACH_LOCAL),
                 TOW_ERR_NO_ROUTE, "not local");
    assert_fails(tow_domain_reaches(domain, (void *)&address, 4, TOW_REACH_LOCAL), TOW_ERR_INVALID,
                 "IPv4");
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    assert_ok(tow_domain_reaches(domain, (void *)&address, sizeof(address), TOW_REACH_REMOTE));
    if (unshare(CLONE_NEWNET) == 0) /* where even loopback is down */
        assert_fails(
            tow_domain_reaches(domain, (void *)&address, sizeof(address), TOW_REACH_REMOTE),
            TOW_ERR_NO_ROUTE, "out of reach");
    assert_ok(tow_domain_close(domain));
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    const struct CMUnitTest tests[] = {
        PAIR_TEST(each_domain_does_what_its_query_says),
        PAIR_TEST(an_allocation_has_a_name_and_takes_the_first_method_that_works),
        PAIR_TEST(a_failure_is_logged_unless_it_is_quiet),
        cmocka_unit_test(a_key_reaches_its_range_by_its_own_domain_alone),
        cmocka_unit_test_teardown(invalidation_completes_when_a_frozen_peer_has_left_the_range,
                                  pair_teardown),
        PAIR_TEST(an_address_of_no_host_is_not_local),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
