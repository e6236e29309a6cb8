/* Many processes that find each other through etcd. */
#include "support/etcd_server.h"

#include <stdio.h>

enum {
    FLEET = 64,
    VICTIM = 17
};

static const char *name_of(int index)
{
    static char name[16];
    snprintf(name, sizeof(name), "agent-%d", index);
    return name;
}

static void look_up_the_rest(const struct member *member, int self)
{
    member_look_up(member, name_of((self + 1) % FLEET), NULL);
    size_t threads = running_threads(), descriptors = open_descriptors();
    for (int i = 0; i < FLEET; i++) {
        if (i != self)
            assert_ok(tow_discovery_lookup(member->discovery, name_of(i), NULL));
    }
    assert_ok(member_flush(member));
    assert_true(running_threads() <= threads);
    /* Either of its two connections may have been in the middle of being remade. */
    assert_true(open_descriptors() <= descriptors + 2);
}

static void live_as_child(int self)
{
    struct member member = member_open(name_of(self), SETTINGS({"etcd_wait", "1 min"}));
    assert_ok(tow_discovery_publish(member.discovery, NULL, NULL));
    look_up_the_rest(&member, self);
    tell(CHILD_SOCKET, (uintptr_t)member.page);
    uint64_t pages[FLEET];
    for (int i = 0; i < FLEET; i++)
        pages[i] = hear(CHILD_SOCKET);
    for (int i = (self + 1) % FLEET; i != self; i = (i + 1) % FLEET)
        member_read(&member, name_of(i), pages[i]);
    tell(CHILD_SOCKET, 0);

    hear(CHILD_SOCKET);
    member_await(&member, name_of(VICTIM), false);
    uint64_t known = 0;
    for (int i = 0; i < FLEET; i++)
        known += i != self && member_knows(&member, name_of(i));
    tell(CHILD_SOCKET, known);
    hear(CHILD_SOCKET);
    member_close(&member);
    exit(0);
}

static void tell_survivors(const struct child *fleet)
{
    for (int i = 0; i < FLEET; i++) {
        if (i != VICTIM)
            tell(fleet[i].fd, 0);
    }
}

static void sixty_four_agents_read_from_each_other_and_drop_one_that_is_killed(void **state)
{
    struct child fleet[FLEET];
    uint64_t pages[FLEET];
    for (int i = 0; i < FLEET; i++)
        fleet[i] = child_start("--live", name_of(i) + strlen("agent-"));
    for (int i = 0; i < FLEET; i++)
        pages[i] = hear(fleet[i].fd);
    for (int i = 0; i < FLEET * FLEET; i++)
        tell(fleet[i / FLEET].fd, pages[i % FLEET]);
    for (int i = 0; i < FLEET; i++)
        hear(fleet[i].fd);

    child_kill(&fleet[VICTIM]);
    tell_survivors(fleet);
    for (int i = 0; i < FLEET; i++) {
        if (i == VICTIM)
            continue;
        assert_int_equal(hear(fleet[i].fd), FLEET - 2);
        if (i == 0) /* so it was the lease's end, not a broken connection, that dropped it */
            assert_int_equal(etcd_count(*state, ""), 2 * (FLEET - 1));
    }
    tell_survivors(fleet);
    for (int i = 0; i < FLEET; i++) {
        if (i != VICTIM)
            child_finish(&fleet[i]);
    }
}

int main(int argc, char **argv)
{
    if (argc == 3)
        live_as_child((int)strtol(argv[2], NULL, 10));
    etcd_clean_environment();
    const struct CMUnitTest tests[] = {
        ETCD_TEST(sixty_four_agents_read_from_each_other_and_drop_one_that_is_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
