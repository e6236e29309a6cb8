/* Every function of nixl_capi.h, through the shared library. */
#include "nixl/expect.h"
#include "support/relay.h"

#include "nixl_capi.h"

#include <unistd.h>

enum {
    SIZE = 1 << 20
};

struct side {
    nixl_capi_agent_t agent;
    nixl_capi_backend_t backend;
    nixl_capi_reg_dlist_t regions;
    char *bytes;
    uint16_t port;
};

static void open_side(struct side *side, const char *name, const char *routes)
{
    nixl_capi_agent_config_t config = {
        .enable_listen_thread = true, .listen_port = free_port(), .capture_telemetry = true};
    nixl_capi_params_t params;
    side->port = (uint16_t)config.listen_port;
    side->bytes = calloc(SIZE, 1);
    OK(nixl_capi_create_configured_agent(name, &config, &side->agent));
    OK(nixl_capi_create_params(&params));
    OK(nixl_capi_params_add(params, "routes", routes));
    OK(nixl_capi_params_add(params, "unheard_of", "ignored"));
    OK(nixl_capi_create_backend(side->agent, "UCX", params, &side->backend));
    OK(nixl_capi_destroy_params(params));
    OK(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_DRAM, &side->regions));
    OK(nixl_capi_reg_dlist_add_desc(side->regions, (uintptr_t)side->bytes, SIZE, 0, "note", 4));
    OK(nixl_capi_register_mem(side->agent, side->regions, NULL));
}

static void close_side(struct side *side)
{
    OK(nixl_capi_deregister_mem(side->agent, side->regions, NULL));
    NOT_FOUND(nixl_capi_deregister_mem(side->agent, side->regions, NULL));
    OK(nixl_capi_destroy_reg_dlist(side->regions));
    OK(nixl_capi_destroy_backend(side->backend));
    OK(nixl_capi_destroy_agent(side->agent));
    free(side->bytes);
}

static int open_sides(void **state)
{
    struct side *sides = *state = calloc(2, sizeof(*sides));
    open_side(&sides[0], "a", "ring, tcp");
    open_side(&sides[1], "b", "");
    return 0;
}

static int close_sides(void **state)
{
    struct side *sides = *state;
    close_side(&sides[0]);
    close_side(&sides[1]);
    free(sides);
    return 0;
}

static nixl_capi_xfer_dlist_t blocks_of(const struct side *side, size_t count, size_t length)
{
    nixl_capi_xfer_dlist_t list;
    OK(nixl_capi_create_xfer_dlist(NIXL_CAPI_MEM_DRAM, &list));
    for (size_t i = 0; i < count; i++)
        OK(nixl_capi_xfer_dlist_add_desc(list, (uintptr_t)side->bytes + i * length, length, 0));
    return list;
}

static void plugins_and_backends_describe_themselves(void **state)
{
    struct side *a = *state;
    nixl_capi_string_list_t plugins;
    nixl_capi_mem_list_t mems;
    nixl_capi_params_t params;
    nixl_capi_param_iter_t iter;
    nixl_capi_mem_type_t type;
    nixl_capi_backend_t again;
    const char *text, *value;
    size_t size;
    bool flag;
    assert_false(nixl_capi_is_stub());
    OK(nixl_capi_get_available_plugins(a->agent, &plugins));
    OK(nixl_capi_string_list_size(plugins, &size));
    OK(nixl_capi_string_list_get(plugins, size - 1, &text));
    assert_string_equal(text, "UCX");
    INVALID(nixl_capi_string_list_get(plugins, size, &text));
    OK(nixl_capi_destroy_string_list(plugins));

    FAILS(nixl_capi_get_plugin_params(a->agent, "PIGEON", &mems, &params));
    OK(nixl_capi_get_plugin_params(a->agent, "UCX", &mems, &params));
    assert_gives(nixl_capi_params_is_empty(params, &flag), flag, false);
    assert_gives(nixl_capi_mem_list_is_empty(mems, &flag), flag, false);
    assert_gives(nixl_capi_mem_list_get(mems, 0, &type), type, NIXL_CAPI_MEM_DRAM);
    OK(nixl_capi_mem_list_size(mems, &size));
    INVALID(nixl_capi_mem_list_get(mems, size, &type));
    OK(nixl_capi_mem_type_to_string(NIXL_CAPI_MEM_OBJECT, &text));
    assert_string_equal(text, "OBJECT");
    FAILS(nixl_capi_create_backend(a->agent, "UCX", params, &again));
    OK(nixl_capi_destroy_mem_list(mems));
    OK(nixl_capi_destroy_params(params));

    OK(nixl_capi_get_backend_params(a->agent, a->backend, &mems, &params));
    OK(nixl_capi_params_create_iterator(params, &iter));
    assert_gives(nixl_capi_params_iterator_next(iter, &text, &value, &flag), flag, true);
    assert_string_equal(text, "routes");
    assert_string_equal(value, "self,ring,tcp");
    assert_gives(nixl_capi_params_iterator_next(iter, &text, &value, &flag), flag, false);
    text = NULL;
    assert_gives(nixl_capi_params_iterator_next(iter, &text, &value, &flag), text, NULL);
    OK(nixl_capi_params_destroy_iterator(iter));
    OK(nixl_capi_destroy_mem_list(mems));
    OK(nixl_capi_destroy_params(params));
}

static void optional_arguments_keep_what_they_are_given(void **state)
{
    nixl_capi_opt_args_t args;
    void *data;
    size_t size;
    bool flag;
    OK(nixl_capi_create_opt_args(&args));
    assert_gives(nixl_capi_opt_args_get_custom_param(args, &data, &size), data, NULL);
    OK(nixl_capi_opt_args_set_custom_param(args, "x\0y", 3));
    assert_gives(nixl_capi_opt_args_get_custom_param(args, &data, &size), size, 3);
    assert_memory_equal(data, "x\0y", 3);
    free(data);
    OK(nixl_capi_opt_args_set_notif_msg(args, "\0z", 2));
    assert_gives(nixl_capi_opt_args_get_notif_msg(args, &data, &size), size, 2);
    assert_memory_equal(data, "\0z", 2);
    free(data);
    assert_gives(nixl_capi_opt_args_get_has_notif(args, &flag), flag, false);
    OK(nixl_capi_opt_args_set_has_notif(args, true));
    assert_gives(nixl_capi_opt_args_get_has_notif(args, &flag), flag, true);
    assert_gives(nixl_capi_opt_args_get_skip_desc_merge(args, &flag), flag, false);
    OK(nixl_capi_opt_args_set_skip_desc_merge(args, true));
    assert_gives(nixl_capi_opt_args_get_skip_desc_merge(args, &flag), flag, true);
    OK(nixl_capi_destroy_opt_args(args));
}

static void lists_can_be_edited(void **state)
{
    struct side *a = *state;
    nixl_capi_xfer_dlist_t xfer = blocks_of(a, 4, SIZE / 3); /* the last is unregistered */
    nixl_capi_reg_dlist_t reg;
    nixl_capi_mem_type_t type;
    size_t count;
    bool empty;
    NOT_FOUND(nixl_capi_check_remote_md(a->agent, "a", xfer));
    FAILS(nixl_capi_xfer_dlist_rem_desc(xfer, -1));
    OK(nixl_capi_xfer_dlist_rem_desc(xfer, 3));
    OK(nixl_capi_xfer_dlist_trim(xfer));
    OK(nixl_capi_check_remote_md(a->agent, "a", xfer));
    assert_gives(nixl_capi_xfer_dlist_desc_count(xfer, &count), count, 3);
    OK(nixl_capi_xfer_dlist_resize(xfer, 5));
    assert_gives(nixl_capi_xfer_dlist_len(xfer, &count), count, 5);
    assert_gives(nixl_capi_xfer_dlist_get_type(xfer, &type), type, NIXL_CAPI_MEM_DRAM);
    OK(nixl_capi_xfer_dlist_print(xfer));
    OK(nixl_capi_xfer_dlist_clear(xfer));
    assert_gives(nixl_capi_xfer_dlist_is_empty(xfer, &empty), empty, true);
    OK(nixl_capi_destroy_xfer_dlist(xfer));

    OK(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_UNKNOWN, &reg));
    assert_gives(nixl_capi_reg_dlist_get_type(reg, &type), type, NIXL_CAPI_MEM_UNKNOWN);
    OK(nixl_capi_reg_dlist_add_desc(reg, (uintptr_t)a->bytes, 8, 0, NULL, 0));
    NOT_FOUND(nixl_capi_register_mem(a->agent, reg, NULL));
    OK(nixl_capi_reg_dlist_resize(reg, 3));
    OK(nixl_capi_reg_dlist_rem_desc(reg, 0));
    OK(nixl_capi_reg_dlist_trim(reg));
    assert_gives(nixl_capi_reg_dlist_desc_count(reg, &count), count, 2);
    assert_gives(nixl_capi_reg_dlist_is_empty(reg, &empty), empty, false);
    OK(nixl_capi_reg_dlist_print(reg));
    OK(nixl_capi_reg_dlist_clear(reg));
    assert_gives(nixl_capi_reg_dlist_is_empty(reg, &empty), empty, true);
    OK(nixl_capi_destroy_reg_dlist(reg));
}

static void load(const struct side *into, void *blob, size_t size)
{
    char *name;
    OK(nixl_capi_load_remote_md(into->agent, blob, size, &name));
    assert_string_equal(name, "b");
    free(name);
    free(blob);
}

static void check_notifications(const struct side *b, size_t count, const char *last)
{
    nixl_capi_notif_map_t map;
    const char *sender;
    const void *data;
    size_t size = 0;
    OK(nixl_capi_create_notif_map(&map));
    for (int left = PATIENCE_MS; size < count && left; left--, usleep(1000)) {
        OK(nixl_capi_get_notifs(b->agent, map, NULL));
        nixl_capi_notif_map_get_notifs_size(map, "a", &size);
    }
    assert_gives(nixl_capi_notif_map_get_notifs_size(map, "a", &size), size, count);
    assert_gives(nixl_capi_notif_map_size(map, &size), size, 1);
    OK(nixl_capi_notif_map_get_agent_at(map, 0, &sender));
    assert_string_equal(sender, "a");
    assert_gives(nixl_capi_notif_map_get_notif(map, "a", count - 1, &data, &size), size,
                 strlen(last));
    assert_memory_equal(data, last, size);
    INVALID(nixl_capi_notif_map_get_notif(map, "a", count, &data, &size));
    OK(nixl_capi_notif_map_clear(map));
    INVALID(nixl_capi_notif_map_get_agent_at(map, 0, &sender));
    OK(nixl_capi_destroy_notif_map(map));
}

static void a_prepared_write_moves_notifies_and_reports(void **state)
{
    struct side *a = *state, *b = a + 1;
    nixl_capi_xfer_dlist_t lists[] = {blocks_of(a, 8, 1000), blocks_of(b, 8, 1000)};
    nixl_capi_xfer_dlist_handle_t local, remote;
    nixl_capi_opt_args_t args;
    nixl_capi_xfer_req_t request;
    nixl_capi_backend_t backend;
    nixl_capi_cost_t method;
    struct nixl_capi_xfer_telemetry_s telemetry;
    int64_t duration, margin;
    void *blob;
    size_t size;
    OK(nixl_capi_get_local_md(b->agent, &blob, &size));
    load(a, blob, size);
    OK(nixl_capi_agent_make_connection(a->agent, "b", NULL));
    OK(nixl_capi_prep_xfer_dlist(a->agent, "", lists[0], &local, NULL));
    OK(nixl_capi_prep_xfer_dlist(a->agent, "b", lists[1], &remote, NULL));
    OK(nixl_capi_create_opt_args(&args));
    OK(nixl_capi_opt_args_add_backend(args, a->backend));
    OK(nixl_capi_opt_args_set_notif_msg(args, "written", 7));
    OK(nixl_capi_opt_args_set_has_notif(args, true));
    const int from[] = {0, 1, 5}, to[] = {6, 7, 0};
    OK(nixl_capi_make_xfer_req(a->agent, NIXL_CAPI_XFER_OP_WRITE, local, from, 3, remote, to, 3,
                               &request, args));
    OK(nixl_capi_release_xfer_dlist_handle(a->agent, local));
    OK(nixl_capi_release_xfer_dlist_handle(a->agent, remote));
    OK(nixl_capi_estimate_xfer_cost(a->agent, request, NULL, &duration, &margin, &method));
    assert_true(duration > 0 && margin > 0 && method == NIXL_CAPI_COST_ANALYTICAL_BACKEND);
    FAILS(nixl_capi_get_xfer_status(a->agent, request));

    random_fill(a->bytes, 8000);
    OK(finish(a->agent, request, nixl_capi_post_xfer_req(a->agent, request, args)));
    check_notifications(b, 1, "written");
    assert_memory_equal(b->bytes + 6000, a->bytes, 2000);
    assert_memory_equal(b->bytes, a->bytes + 5000, 1000);
    assert_gives(nixl_capi_get_xfer_telemetry(a->agent, request, &telemetry), telemetry.desc_count,
                 2);
    assert_int_equal(telemetry.total_bytes, 3000);
    assert_in_range(telemetry.post_duration_us, 1, telemetry.xfer_duration_us);
    OK(nixl_capi_query_xfer_backend(a->agent, request, &backend));
    OK(nixl_capi_destroy_backend(backend));

    OK(nixl_capi_opt_args_set_has_notif(args, false));
    OK(finish(a->agent, request, nixl_capi_post_xfer_req(a->agent, request, args)));
    OK(nixl_capi_gen_notif(a->agent, "b", "alone", 5, NULL));
    check_notifications(b, 1, "alone");

    OK(nixl_capi_invalidate_remote_md(a->agent, "b"));
    NOT_FOUND(nixl_capi_post_xfer_req(a->agent, request, NULL));
    assert_int_equal(nixl_capi_destroy_xfer_req(request), NIXL_CAPI_ERROR_INVALID_STATE);
    OK(nixl_capi_release_xfer_req(a->agent, request));
    INVALID(nixl_capi_release_xfer_req(a->agent, request));
    OK(nixl_capi_destroy_xfer_req(request));
    OK(nixl_capi_destroy_opt_args(args));
    OK(nixl_capi_destroy_xfer_dlist(lists[0]));
    OK(nixl_capi_destroy_xfer_dlist(lists[1]));
}

static void partial_metadata_is_enough_to_read(void **state)
{
    struct side *a = *state, *b = a + 1;
    nixl_capi_xfer_dlist_t local = blocks_of(a, 4, SIZE / 4), remote = blocks_of(b, 4, SIZE / 4);
    nixl_capi_reg_dlist_t nothing;
    nixl_capi_xfer_req_t request;
    struct nixl_capi_xfer_telemetry_s telemetry;
    void *blob;
    size_t size;
    OK(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_DRAM, &nothing));
    OK(nixl_capi_get_local_partial_md(b->agent, nothing, &blob, &size, NULL));
    load(a, blob, size);
    FAILS(nixl_capi_create_xfer_req(a->agent, NIXL_CAPI_XFER_OP_READ, local, remote, "b", &request,
                                    NULL));
    OK(nixl_capi_get_local_partial_md(b->agent, b->regions, &blob, &size, NULL));
    load(a, blob, size);
    OK(nixl_capi_create_xfer_req(a->agent, NIXL_CAPI_XFER_OP_READ, local, remote, "b", &request,
                                 NULL));
    OK(finish(a->agent, request, nixl_capi_post_xfer_req(a->agent, request, NULL)));
    assert_gives(nixl_capi_get_xfer_telemetry(a->agent, request, &telemetry), telemetry.desc_count,
                 4);
    OK(nixl_capi_release_xfer_req(a->agent, request));
    OK(nixl_capi_destroy_xfer_req(request));
    OK(nixl_capi_destroy_reg_dlist(nothing));
    OK(nixl_capi_destroy_xfer_dlist(local));
    OK(nixl_capi_destroy_xfer_dlist(remote));
}

static void wait_for_check(const struct side *side, const char *peer, nixl_capi_xfer_dlist_t list,
                           nixl_capi_status_t wanted)
{
    for (int left = PATIENCE_MS;
         left && nixl_capi_check_remote_md(side->agent, peer, list) != wanted; left--)
        usleep(1000);
    assert_int_equal(nixl_capi_check_remote_md(side->agent, peer, list), wanted);
}

static void metadata_travels_through_a_listener(void **state)
{
    struct side *a = *state, *b = a + 1;
    nixl_capi_xfer_dlist_t blocks = blocks_of(a, 1, 8);
    nixl_capi_reg_dlist_t nothing;
    nixl_capi_opt_args_t to_b;
    OK(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_DRAM, &nothing));
    OK(nixl_capi_create_opt_args(&to_b));
    INVALID(nixl_capi_send_local_md(a->agent, to_b));
    OK(nixl_capi_opt_args_set_ip_addr(to_b, "127.0.0.1"));
    OK(nixl_capi_opt_args_set_port(to_b, b->port));

    OK(nixl_capi_fetch_remote_md(a->agent, "b", to_b));
    wait_for_check(a, "b", NULL, NIXL_CAPI_SUCCESS);
    OK(nixl_capi_send_local_partial_md(a->agent, nothing, to_b));
    wait_for_check(b, "a", NULL, NIXL_CAPI_SUCCESS);
    NOT_FOUND(nixl_capi_check_remote_md(b->agent, "a", blocks));
    OK(nixl_capi_send_local_md(a->agent, to_b));
    wait_for_check(b, "a", blocks, NIXL_CAPI_SUCCESS);
    OK(nixl_capi_invalidate_local_md(a->agent, to_b));
    wait_for_check(b, "a", NULL, NIXL_CAPI_ERROR_NOT_FOUND);
    OK(nixl_capi_destroy_opt_args(to_b));
    OK(nixl_capi_destroy_reg_dlist(nothing));
    OK(nixl_capi_destroy_xfer_dlist(blocks));
}

static void posix_moves_a_file_and_answers_queries(void **state)
{
    struct side *a = *state;
    char path[] = "capi-XXXXXX";
    int fd = mkstemp(path);
    nixl_capi_backend_t posix, taken;
    nixl_capi_params_t params;
    nixl_capi_reg_dlist_t files;
    nixl_capi_xfer_dlist_t local = blocks_of(a, 1, 5000), remote;
    nixl_capi_xfer_req_t request;
    OK(nixl_capi_create_params(&params));
    OK(nixl_capi_create_backend(a->agent, "POSIX", params, &posix));
    OK(nixl_capi_destroy_params(params));
    OK(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_FILE, &files));
    OK(nixl_capi_reg_dlist_add_desc(files, 0, 0, (uint64_t)fd, path, strlen(path)));
    OK(nixl_capi_register_mem(a->agent, files, NULL));
    OK(nixl_capi_create_xfer_dlist(NIXL_CAPI_MEM_FILE, &remote));
    OK(nixl_capi_xfer_dlist_add_desc(remote, 7, 5000, (uint64_t)fd));
    random_fill(a->bytes, 5000);
    OK(nixl_capi_create_xfer_req(a->agent, NIXL_CAPI_XFER_OP_WRITE, local, remote, "a", &request,
                                 NULL));
    nixl_capi_status_t status = nixl_capi_post_xfer_req(a->agent, request, NULL);
    while (status == NIXL_CAPI_IN_PROG)
        status = nixl_capi_get_xfer_status(a->agent, request);
    OK(status);
    OK(nixl_capi_query_xfer_backend(a->agent, request, &taken));
    assert_int_equal(pread(fd, a->bytes + 5000, 6000, 7), 5000);
    assert_memory_equal(a->bytes, a->bytes + 5000, 5000);
    OK(nixl_capi_release_xfer_req(a->agent, request));
    OK(nixl_capi_destroy_xfer_req(request));
    OK(nixl_capi_deregister_mem(a->agent, files, NULL));

    nixl_capi_query_resp_list_t answers;
    nixl_capi_opt_args_t args;
    nixl_capi_param_iter_t iter;
    const char *key = "", *value = "";
    bool flag = true;
    OK(nixl_capi_reg_dlist_add_desc(files, 0, 0, 0, "missing", 7));
    OK(nixl_capi_create_opt_args(&args));
    OK(nixl_capi_opt_args_add_backend(args, taken));
    OK(nixl_capi_create_query_resp_list(&answers));
    OK(nixl_capi_query_mem(a->agent, files, answers, args));
    OK(nixl_capi_query_resp_list_get_params(answers, 0, &params));
    OK(nixl_capi_params_create_iterator(params, &iter));
    while (flag)
        OK(nixl_capi_params_iterator_next(iter, &key, &value, &flag));
    assert_string_equal(key, "size");
    assert_string_equal(value, "5007");
    assert_gives(nixl_capi_query_resp_list_has_value(answers, 1, &flag), flag, false);
    OK(nixl_capi_params_destroy_iterator(iter));
    OK(nixl_capi_destroy_params(params));
    OK(nixl_capi_destroy_query_resp_list(answers));
    OK(nixl_capi_destroy_opt_args(args));
    OK(nixl_capi_destroy_reg_dlist(files));
    OK(nixl_capi_destroy_xfer_dlist(local));
    OK(nixl_capi_destroy_xfer_dlist(remote));
    OK(nixl_capi_destroy_backend(posix));
    OK(nixl_capi_destroy_backend(taken));
    close(fd);
    unlink(path);
}

static void memory_answers_no_queries_and_has_no_views(void **state)
{
    struct side *a = *state;
    nixl_capi_query_resp_list_t answers;
    nixl_capi_xfer_dlist_t local = blocks_of(a, 1, 8);
    nixl_capi_remote_dlist_t remote;
    nixl_capi_opt_args_t args;
    nixl_capi_params_t params;
    nixl_capi_mem_view_t view;
    size_t size;
    OK(nixl_capi_create_opt_args(&args));
    OK(nixl_capi_create_query_resp_list(&answers));
    INVALID(nixl_capi_query_mem(a->agent, a->regions, answers, args));
    OK(nixl_capi_opt_args_add_backend(args, a->backend));
    FAILS(nixl_capi_query_mem(a->agent, a->regions, answers, args));
    assert_gives(nixl_capi_query_resp_list_size(answers, &size), size, 0);
    INVALID(nixl_capi_query_resp_list_has_value(answers, 0, &(bool){false}));
    INVALID(nixl_capi_query_resp_list_get_params(answers, 0, &params));
    OK(nixl_capi_destroy_query_resp_list(answers));

    OK(nixl_capi_create_remote_dlist(NIXL_CAPI_MEM_VRAM, &remote));
    OK(nixl_capi_remote_dlist_add_desc(remote, 4096, 8, 0, NULL));
    FAILS(nixl_capi_prep_mem_view_local(a->agent, local, &view, NULL));
    FAILS(nixl_capi_prep_mem_view_remote(a->agent, remote, &view, NULL));
    FAILS(nixl_capi_release_mem_view(a->agent, (nixl_capi_mem_view_t)&view));
    OK(nixl_capi_destroy_remote_dlist(remote));
    OK(nixl_capi_destroy_xfer_dlist(local));
    OK(nixl_capi_destroy_opt_args(args));
}

static void an_agent_without_a_backend_does_nothing(void **state)
{
    nixl_capi_agent_t agent;
    size_t size;
    FAILS(nixl_capi_create_agent("", &agent));
    setenv("NIXL_TELEMETRY_ENABLE", "perhaps", 1);
    FAILS(nixl_capi_create_agent("bare", &agent));
    unsetenv("NIXL_TELEMETRY_ENABLE");
    OK(nixl_capi_create_agent("bare", &agent));
    INVALID(nixl_capi_get_local_md(agent, &(void *){NULL}, &size));
    FAILS(nixl_capi_gen_notif(agent, "bare", "", 0, NULL));
    OK(nixl_capi_destroy_agent(agent));
}

#define SIDES_TEST(name) cmocka_unit_test_setup_teardown(name, open_sides, close_sides)

int main(void)
{
    setenv("TOW_BIND", "127.0.0.1", 1);
    unsetenv("NIXL_ETCD_ENDPOINTS");
    const struct CMUnitTest tests[] = {
        SIDES_TEST(plugins_and_backends_describe_themselves),
        cmocka_unit_test(optional_arguments_keep_what_they_are_given),
        SIDES_TEST(lists_can_be_edited),
        SIDES_TEST(a_prepared_write_moves_notifies_and_reports),
        SIDES_TEST(partial_metadata_is_enough_to_read),
        SIDES_TEST(metadata_travels_through_a_listener),
        SIDES_TEST(memory_answers_no_queries_and_has_no_views),
        SIDES_TEST(posix_moves_a_file_and_answers_queries),
        cmocka_unit_test(an_agent_without_a_backend_does_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
