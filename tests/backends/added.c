/* What a further backend can rely on. "example" is that of examples/backend. "vault" is a double
 * for a second object store, whose domain can be held up in the middle of a registration. */
#include "support/check.h"

#include "spi/transport.h"

#include <pthread.h>
#include <semaphore.h>

static atomic_bool holds_up;
static sem_t inside, released;
static atomic_uint keys_alive, keys_added, keys_made;

static tow_status vault_open(struct tow_services *services, const void *settings, void **instance)
{
    *instance = services;
    return TOW_OK;
}

static void vault_close(void *instance)
{
}

static void destroy(struct tow_ref *ref)
{
    free(TOW_CONTAINER(ref, struct tow_endpoint, ref));
}

static tow_status vault_connect(void *instance, const struct tow_identity *peer,
                                struct tow_reader address, struct tow_endpoint **endpoint)
{
    *endpoint = calloc(1, sizeof(**endpoint));
    if (!*endpoint)
        return tow_fail_memory();
    tow_ref_init(&(*endpoint)->ref, destroy);
    return TOW_OK;
}

/* No test posts to the vault. */
static tow_status attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    static const struct tow_carrier_ops ops;
    static struct tow_carrier carrier = {&ops};
    path->data = &carrier;
    return TOW_OK;
}

static void pause_if_held_up(void)
{
    if (atomic_exchange(&holds_up, false)) {
        sem_post(&inside);
        sem_wait(&released);
    }
}

static tow_status prepare(void *instance, const struct tow_region *region, void **key)
{
    pause_if_held_up();
    keys_alive++;
    keys_made++;
    *key = &keys_alive;
    return TOW_OK;
}

static tow_status add(void *instance, const struct tow_region *region, void **key)
{
    keys_added++;
    return TOW_OK;
}

static void dispose(void *instance, void *key)
{
    pause_if_held_up();
    keys_alive--;
}

static tow_status claim(void *instance, struct tow_region *region, const char *name, void **key)
{
    region->facts.writable = true;
    return (region->name = strdup(name)) ? TOW_OK : tow_fail_memory();
}

static tow_status query(void *instance, const char *const *names, size_t count, tow_stat *stats)
{
    for (size_t i = 0; i < count; i++)
        stats[i] = (tow_stat){.exists = true, .size = strlen(names[i])};
    return TOW_OK;
}

static const struct tow_route route;

const struct tow_backend tow_vault_backend = {
    .name = "vault",
    .id = 12,
    .local = true,
    .routes = {&route},
    .open = vault_open,
    .close = vault_close,
    .connect = vault_connect,
    .domain = {.prepare = prepare, .add = add, .dispose = dispose},
    .storage = {1u << TOW_MEM_OBJECT, "vault://", .claim = claim, .query = query},
};

static const struct tow_route route = {
    .name = "vault",
    .backend = &tow_vault_backend,
    .local_types = TOW_HOST_BIT,
    .remote_types = 1u << TOW_MEM_OBJECT,
    .rank = 10, /* ahead of s3 */
    .attach = attach,
};

static char memory[2][4096];

static tow_agent *agent_on(const char *name, const char *routes)
{
    tow_agent *agent;
    assert_ok(tow_agent_create(name, (tow_setting[]){{"routes", routes}, {NULL}}, &agent));
    return agent;
}

static tow_list *list_at(tow_memory type, const void *address, uint64_t device)
{
    tow_list *list;
    assert_ok(tow_list_create(type, &list));
    assert_ok(tow_list_add(list, (uintptr_t)address, sizeof(*memory), device));
    return list;
}

/* Asserts the route of a READ of `there`, which it destroys. */
static void assert_read_takes(const char *route_name, tow_agent *agent, const char *peer,
                              tow_list *there)
{
    tow_request *request;
    assert_ok(tow_register(agent, memory[0], sizeof(*memory), 0));
    tow_list *here = list_at(TOW_MEM_HOST, memory[0], 0);
    assert_ok(tow_request_create(agent, TOW_READ, here, peer, there, 0, &request));
    assert_string_equal(tow_request_route(request), route_name);
    tow_request_release(request);
    tow_list_destroy(here);
    tow_list_destroy(there);
}

static void a_backend_declares_its_own_settings(void **state)
{
    tow_agent *agent;
    assert_int_equal(tow_agent_create("a", (tow_setting[]){{"example_lanes", "many"}, {0}}, &agent),
                     TOW_ERR_INVALID);
    assert_contains(tow_last_error(), "example_lanes: \"many\"");
    assert_ok(tow_agent_create("a", (tow_setting[]){{"example_lanes", "3"}, {0}}, &agent));
    assert_ok(tow_agent_destroy(agent));
}

static void a_key_keeps_to_a_domain_whose_id_is_beyond_a_byte(void **state)
{
    tow_agent *owner = agent_on("owner", "ring,example"), *user = agent_on("user", "ring,example");
    tow_domain *theirs, *ours;
    tow_registration *registration;
    tow_bytes key;
    tow_remote remote;
    tow_request *request;
    memset(memory[1], 7, sizeof(*memory));
    assert_ok(tow_domain_open(owner, "example", &theirs));
    assert_ok(tow_domain_open(user, "example", &ours));
    assert_ok(tow_domain_register(theirs, memory[1], sizeof(*memory), 0, &registration));
    assert_ok(tow_domain_pack_key(registration, &key));
    assert_ok(tow_domain_unpack_key(ours, key.data, key.size, &remote));
    assert_ok(tow_register(user, memory[0], sizeof(*memory), 0));
    tow_list *here = list_at(TOW_MEM_HOST, memory[0], 0);
    tow_list *there = list_at(TOW_MEM_HOST, memory[1], 0);
    assert_ok(tow_request_create(user, TOW_READ, here, "owner", there, 0, &request));
    assert_true(tow_request_post(request) >= 0);
    assert_ok(tow_request_wait(request, 20000));
    assert_string_equal(tow_request_route(request), "example");
    assert_memory_equal(memory[0], memory[1], sizeof(*memory));
    tow_request_release(request);
    tow_list_destroy(here);
    tow_list_destroy(there);
    tow_bytes_free(&key);
    assert_ok(tow_domain_close(ours));
    assert_ok(tow_domain_close(theirs));
    assert_ok(tow_agent_destroy(user));
    assert_ok(tow_agent_destroy(owner));
}

static void a_region_of_one_domain_hides_no_region_of_all(void **state)
{
    tow_agent *owner = agent_on("owner", "ring,example"), *user = agent_on("user", "ring");
    tow_domain *domain;
    tow_registration *registration;
    tow_bytes metadata;
    assert_ok(tow_register(owner, memory[1], sizeof(*memory), 0));
    assert_ok(tow_domain_open(owner, "example", &domain));
    assert_ok(tow_domain_register(domain, memory[1], sizeof(*memory), 0, &registration));
    assert_ok(tow_metadata_export(owner, &metadata));
    assert_ok(tow_peer_load(user, metadata.data, metadata.size, NULL));
    assert_read_takes("ring", user, "owner", list_at(TOW_MEM_HOST, memory[1], 0));
    tow_bytes_free(&metadata);
    assert_ok(tow_domain_close(domain));
    assert_ok(tow_agent_destroy(user));
    assert_ok(tow_agent_destroy(owner));
}

static void a_second_store_gets_the_names_with_its_prefix(void **state)
{
    tow_agent *agent = agent_on("a", "self");
    tow_list *names;
    tow_stat stat;
    uint64_t device;
    assert_ok(tow_list_create(TOW_MEM_OBJECT, &names));
    assert_ok(tow_list_add_described(names, &(tow_block){0}, "vault://gold", 12));
    assert_ok(tow_storage_query(agent, names, &stat));
    assert_int_equal(stat.size, 12);

    assert_ok(tow_storage_open(agent, TOW_MEM_OBJECT, "vault://gold", 0, &device));
    assert_read_takes("vault", agent, NULL, list_at(TOW_MEM_OBJECT, NULL, device));
    tow_list_destroy(names);
    assert_ok(tow_agent_destroy(agent));
}

static void a_second_store_is_not_offered_the_objects_of_the_first(void **state)
{
    tow_agent *agent = agent_on("a", "self");
    uint64_t device;
    tow_setting settings[] = {{"endpoint_override", "http://127.0.0.1:1"},
                              {"bucket", "b"},
                              {"access_key", "a"},
                              {"secret_key", "s"},
                              {0}};
    assert_ok(tow_storage_configure(agent, "s3", settings));
    assert_ok(tow_storage_open(agent, TOW_MEM_OBJECT, "plain", 0, &device));
    assert_read_takes("s3", agent, NULL, list_at(TOW_MEM_OBJECT, NULL, device));
    assert_ok(tow_agent_destroy(agent));
}

static void *register_second(void *agent)
{
    return tow_register(agent, memory[1], sizeof(*memory), 0) == TOW_OK ? agent : NULL;
}

static void *deregister_second(void *agent)
{
    return tow_deregister(agent, memory[1], sizeof(*memory)) == TOW_OK ? agent : NULL;
}

static void slow_work_in_a_domain_holds_up_no_other_call(void **state)
{
    tow_agent *agent = agent_on("a", "self");
    void *(*const calls[])(void *) = {register_second, deregister_second};
    tow_list *second = list_at(TOW_MEM_HOST, memory[1], 0);
    for (size_t i = 0; i < TOW_COUNT(calls); i++) {
        pthread_t thread;
        void *result;
        holds_up = true;
        assert_int_equal(pthread_create(&thread, NULL, calls[i], agent), 0);
        sem_wait(&inside);
        assert_int_equal(tow_peer_check(agent, NULL, second), TOW_ERR_NOT_REGISTERED);
        assert_ok(tow_register(agent, memory[0], sizeof(*memory), 0));
        assert_ok(tow_deregister(agent, memory[0], sizeof(*memory)));
        sem_post(&released);
        pthread_join(thread, &result);
        assert_non_null(result);
    }
    tow_list_destroy(second);
    assert_ok(tow_agent_destroy(agent));
}

static void a_repeated_registration_keeps_one_key(void **state)
{
    tow_agent *agent = agent_on("a", "self");
    keys_added = keys_made = 0;
    for (int i = 0; i < 3; i++)
        assert_ok(tow_register(agent, memory[0], sizeof(*memory), 0));
    assert_int_equal(keys_made, 1);
    assert_int_equal(keys_added, 1);
    assert_int_equal(keys_alive, 1);
    assert_ok(tow_agent_destroy(agent));
    assert_int_equal(keys_alive, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backend_declares_its_own_settings),
        cmocka_unit_test(a_key_keeps_to_a_domain_whose_id_is_beyond_a_byte),
        cmocka_unit_test(a_region_of_one_domain_hides_no_region_of_all),
        cmocka_unit_test(a_second_store_gets_the_names_with_its_prefix),
        cmocka_unit_test(a_second_store_is_not_offered_the_objects_of_the_first),
        cmocka_unit_test(slow_work_in_a_domain_holds_up_no_other_call),
        cmocka_unit_test(a_repeated_registration_keeps_one_key),
    };
    sem_init(&inside, 0, 0);
    sem_init(&released, 0, 0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
