/* What UCX opens when the route is left to `auto`. Towline is shown an active RDMA port that UCX
 * does not find, so UCX has nothing but its TCP and shared-memory transports to offer. */
#include "support/check.h"
#include "support/fake_rdma.h"

#include "base/util.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SEEN_BY_UCX __attribute__((visibility("default")))

static int listeners, segments; /* that UCX has made, for however short a time */

static bool is_in_ucx(void *code)
{
    Dl_info about;
    return dladdr(code, &about) && strstr(about.dli_fname, "/libuc");
}

SEEN_BY_UCX int listen(int fd, int backlog)
{
    listeners += is_in_ucx(__builtin_return_address(0));
    return (int)syscall(SYS_listen, fd, backlog);
}

SEEN_BY_UCX int shmget(key_t key, size_t size, int flags)
{
    segments += !(flags & SHM_HUGETLB); /* with that flag UCX only tries for private huge pages */
    return (int)syscall(SYS_shmget, key, size, flags);
}

static bool maps_posix_segment(void)
{
    char line[PATH_MAX];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (fgets(line, sizeof(line), maps))
        found |= strstr(line, "ucx_shm") != NULL;
    fclose(maps);
    return found;
}

enum {
    OFF = 0,
    TCP = 1,
    SHARED_MEMORY = 2
};

static void assert_opens(const char *routes, const char *variable, const char *config,
                         unsigned expected)
{
    if (variable)
        setenv("UCX_TLS", variable, 1);
    listeners = segments = 0;
    tow_agent *agent;
    assert_ok(tow_agent_create(
        "x", (tow_setting[]){{"routes", routes}, {"ucx_config", config}, {0}}, &agent));
    unsetenv("UCX_TLS");
    tow_route_info info = {0};
    for (size_t i = 0; tow_agent_route(agent, i, &info) == TOW_OK && strcmp(info.name, "ucx") != 0;)
        i++;
    assert_int_equal((listeners ? TCP : 0) | (segments || maps_posix_segment() ? SHARED_MEMORY : 0),
                     expected);
    assert_int_equal(info.usable, expected != OFF);
    assert_true(info.usable || strstr(info.reason, "no RDMA transport"));
    assert_ok(tow_agent_destroy(agent));
}

static void tcp_and_shared_memory_stay_closed_unless_they_are_named(void **state)
{
    assert_opens("auto", NULL, "", OFF);
    assert_opens("all", "all", "", OFF);
    assert_opens("auto", "^cma", "", OFF);
    assert_opens("auto", NULL, "TLS=^sysv", OFF);
    assert_opens("auto", "all", "TLS=tcp", OFF); /* UCX's own variable wins */
}

static void naming_the_route_or_a_transport_opens_it(void **state)
{
    assert_opens("auto,ucx", "^cma", "", TCP | SHARED_MEMORY);
    assert_opens("auto", "tcp", "", TCP);
    assert_opens("auto", NULL, "TLS=posix", SHARED_MEMORY);
    assert_opens("auto", "sysv,self", "", SHARED_MEMORY);
}

int main(void)
{
    setenv("TOW_BIND", "127.0.0.1", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    unsetenv("UCX_TLS");
    fake_rdma_begin();
    fake_rdma_add("mlx5_0", 1, "4: ACTIVE");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tcp_and_shared_memory_stay_closed_unless_they_are_named),
        cmocka_unit_test(naming_the_route_or_a_transport_opens_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
