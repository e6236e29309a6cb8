/* Threads that share two of Mooncake's engines, for the sanitisers. */
#include "mooncake/engine.h"
#include "support/check.h"

enum {
    THREADS = 4,
    ROUNDS = 30,
    SIZE = 70000
};

struct pair {
    struct mc_engine user, owner;
    char target[32];
    atomic_uint right;
};

/* Returns false at the first step that goes wrong. */
static bool hand_over(struct pair *pair, uint8_t value)
{
    uint64_t here, there, size = SIZE, number;
    if (mc_buffer_allocate(&pair->user.regions, size, &here) != MC_OK ||
        mc_buffer_allocate(&pair->owner.regions, size, &there) != MC_OK)
        return false;
    memset(tow_pointer(here), value, size);
    struct mc_engine *user = &pair->user;
    const struct mc_order order = {pair->target, TOW_WRITE, &here, &there, &size, 1};
    tow_status status = value % 2 ? mc_transfer(user, &order)
                                  : mc_pending_start(&user->pending, &user->regions, &user->targets,
                                                     &order, &number);
    if (status == TOW_OK && value % 2 == 0)
        status = mc_pending_collect(&user->pending, number, true);
    uint8_t last = 0;
    return status == TOW_OK &&
           mc_regions_copy(&pair->owner.regions, TOW_READ, there + size - 1, &last, 1) == MC_OK &&
           last == value && mc_buffer_free(&pair->owner.regions, there) == MC_OK &&
           mc_buffer_free(&user->regions, here) == MC_OK;
}

static void *work(void *pair)
{
    for (unsigned i = 1; i <= ROUNDS; i++)
        ((struct pair *)pair)->right += hand_over(pair, (uint8_t)i);
    return NULL;
}

static void open_pair(struct pair *pair)
{
    assert_ok(mc_engine_open(&pair->user, "127.0.0.1", "P2PHANDSHAKE", "tcp", ""));
    assert_ok(mc_engine_open(&pair->owner, "127.0.0.1", "P2PHANDSHAKE", "tcp", ""));
    snprintf(pair->target, sizeof(pair->target), "127.0.0.1:%u",
             tow_discovery_port(pair->owner.discovery));
}

static void threads_hand_over_while_regions_come_and_go(void **state)
{
    struct pair pair = {0};
    open_pair(&pair);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &pair), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(pair.right, THREADS * ROUNDS);
    mc_engine_close(&pair.user);
    mc_engine_close(&pair.owner);
}

static void a_target_that_has_gone_is_forgotten_and_closing_ends_what_runs(void **state)
{
    struct pair pair = {0};
    open_pair(&pair);
    struct mc_engine *user = &pair.user;
    uint64_t here, there, size = SIZE, number, first;
    assert_int_equal(mc_buffer_allocate(&user->regions, size, &here), MC_OK);
    assert_int_equal(mc_buffer_allocate(&pair.owner.regions, size, &there), MC_OK);
    const struct mc_order order = {pair.target, TOW_READ, &here, &there, &size, 1};
    assert_ok(mc_pending_start(&user->pending, &user->regions, &user->targets, &order, &number));
    char name[TOW_NAME_MAX + 1];
    assert_ok(tow_discovery_load(user->discovery, pair.target, name));
    assert_string_equal(name, tow_agent_name(pair.owner.agent));
    mc_engine_close(&pair.owner);
    assert_int_equal(mc_probe(user, pair.target, &first), MC_UNREACHABLE);
    assert_ok(tow_discovery_flush(user->discovery, 0));
    assert_int_equal(tow_peer_check(user->agent, name, NULL), TOW_ERR_NOT_FOUND);
    assert_null(user->targets.tree);
    mc_engine_close(user);
}

static void an_idle_target_is_forgotten_once_no_spelling_of_it_is_in_use(void **state)
{
    struct pair pair = {0};
    open_pair(&pair);
    struct mc_engine *user = &pair.user;
    const char *name = tow_agent_name(pair.owner.agent);
    char alias[32];
    snprintf(alias, sizeof(alias), "localhost:%u", tow_discovery_port(pair.owner.discovery));
    struct mc_inventory *held;
    uint64_t first;
    assert_int_equal(mc_probe(user, pair.target, &first), MC_OK);
    assert_ok(mc_targets_inventory(&user->targets, alias, 0, &held));
    user->targets.idle_ns = 0;
    assert_int_equal(mc_probe(user, "127.0.0.1:1", &first), MC_UNREACHABLE);
    assert_ok(tow_peer_check(user->agent, name, NULL));
    tow_ref_put(&held->ref);
    assert_int_equal(mc_probe(user, "127.0.0.1:1", &first), MC_UNREACHABLE);
    assert_int_equal(tow_peer_check(user->agent, name, NULL), TOW_ERR_NOT_FOUND);
    assert_int_equal(mc_probe(user, pair.target, &first), MC_OK);
    mc_engine_close(user);
    mc_engine_close(&pair.owner);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_hand_over_while_regions_come_and_go),
        cmocka_unit_test(a_target_that_has_gone_is_forgotten_and_closing_ends_what_runs),
        cmocka_unit_test(an_idle_target_is_forgotten_once_no_spelling_of_it_is_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
