/* What the ucx route gives UCX, and what it does when UCX refuses a key. UCX is the real one, and
 * the tests stand between it and Towline. */
#include "support/fake_rdma.h"
#include "support/pair.h"

#include "backends/ucx/interfaces.h"
#include "backends/ucx/library.h"
#include "backends/ucx/packed.h"

#include <stdio.h>

static struct tow_libucp real;
static atomic_bool refuses_keys;
static char changes[2048]; /* to UCX's settings, each as " KEY=VALUE " */

static ucs_status_t unpack(ucp_ep_h ep, const void *packed, ucp_rkey_h *rkey)
{
    return refuses_keys ? UCS_ERR_IO_ERROR : real.ep_rkey_unpack(ep, packed, rkey);
}

static ucs_status_t modify(ucp_config_t *config, const char *key, const char *value)
{
    size_t used = strlen(changes);
    snprintf(changes + used, sizeof(changes) - used, " %s=%s ", key, value);
    return real.config_modify(config, key, value);
}

/* The first slice is 64 small puts, which UCX takes at once. The key of the last block fails. */
static void a_write_whose_key_fails_ends_after_its_earlier_puts(void **state)
{
    pair_routes = "ucx";
    setenv("TOW_UCX_METHOD", "rma", 1);
    struct pair *pair = *state = pair_open(NULL);
    uint64_t other = remote_region(&pair->target, MIB, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
    tow_list *local = list_of((uintptr_t)pair->local, 8, 16, 65);
    tow_list *remote = list_of(pair->remote, 8, 16, 64);
    list_add(remote, other, 8);
    tow_request *request;
    assert_ok(tow_request_create(pair->agent, TOW_WRITE, local, pair->peer, remote, 0, &request));
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, 8));
    refuses_keys = true;
    assert_fails(pair_move(pair, TOW_WRITE, pair->local, other, 8), TOW_ERR_IO, "key");

    memset(pair->local, 7, 65 * (size_t)16);
    remote_freeze(&pair->target);
    assert_pending(tow_request_post(request));
    assert_pending(tow_request_wait(request, 200));
    remote_thaw(&pair->target);
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_IO, "key");
    refuses_keys = false;
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

/* Gives the changes that opening the route makes, if UCX claims this version. */
static const char *changes_for(unsigned version)
{
    tow_agent *agent;
    unsigned loaded = tow_ucp.minor_version;
    tow_ucp.minor_version = version;
    *changes = '\0';
    assert_ok(tow_agent_create("x", (tow_setting[]){{"routes", "ucx"}, {0}}, &agent));
    assert_ok(tow_agent_destroy(agent));
    tow_ucp.minor_version = loaded;
    return changes;
}

static void settings_follow_the_version_the_hardware_and_the_user(void **state)
{
    assert_contains(changes_for(22), " MAX_HCA_PER_GPU=auto ");
    assert_null(strstr(changes, "RELAXED"));
    fake_rdma_add("mlx5_0", 1, "4: ACTIVE");
    assert_contains(changes_for(22), " IB_PCI_RELAXED_ORDERING=try ");
    assert_contains(changes, " IB_MEM_REG_GROWTH=0 ");
    assert_contains(changes_for(13), " PCI_RELAXED_ORDERING=try ");
    assert_null(strstr(changes, "MAX_HCA_PER_GPU"));
    setenv("UCX_IB_PCI_RELAXED_ORDERING", "no", 1);
    assert_null(strstr(changes_for(13), "RELAXED"));
    unsetenv("UCX_IB_PCI_RELAXED_ORDERING");
    fake_rdma_clear();
}

/* The checksums by which an address names these transports. */
enum {
    RC_MLX5 = 0xd47a,
    RC_GDA = 0x18ba
};

/* Writes a device with no location and one interface, in the first version of the format. */
static void put_device(struct tow_writer *out, uint8_t domain, uint16_t transport, bool is_last)
{
    tow_put_u8(out, domain);
    tow_put_u8(out, is_last ? 0x80 : 0);
    tow_put(out, &transport, sizeof(transport));
    tow_put(out, (uint8_t[16]){0}, 16);
    tow_put_u8(out, 0x80);
}

static size_t devices_for_kernels(const struct tow_writer *address)
{
    size_t count = 0;
    struct tow_ucx_devices devices =
        tow_ucx_devices_of(tow_reader_of(address->data, address->size));
    for (struct tow_ucx_device device; tow_ucx_devices_next(&devices, &device);)
        count += device.serves_kernels;
    assert_false(devices.rest.failed);
    return count;
}

static void an_address_keeps_its_nics_and_offers_nixl_no_lane_for_gpu_code(void **state)
{
    struct tow_writer own = {0}, given = {0};
    tow_put(&own, (uint8_t[9]){0}, 9);
    put_device(&own, 3, RC_GDA, false);
    put_device(&own, 3, RC_MLX5, false);
    put_device(&own, 0x60 | 5, RC_MLX5, true); /* with the flags of an older UCX */
    tow_ucx_homes_put_address(&(struct tow_ucx_homes){0}, tow_reader_of(own.data, own.size),
                              &given);
    assert_int_equal(devices_for_kernels(&own), 1);
    assert_int_equal(devices_for_kernels(&given), 0);
    assert_int_equal(tow_ucx_address_domains(tow_reader_of(given.data, given.size), TOW_UCX_RDMA),
                     1 << 3 | 1 << 5);
    free(own.data);
    free(given.data);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    fake_rdma_begin();
    assert_ok(tow_libucp_load());
    real = tow_ucp;
    tow_ucp.ep_rkey_unpack = unpack;
    tow_ucp.config_modify = modify;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_write_whose_key_fails_ends_after_its_earlier_puts,
                                  pair_teardown),
        cmocka_unit_test(settings_follow_the_version_the_hardware_and_the_user),
        cmocka_unit_test(an_address_keeps_its_nics_and_offers_nixl_no_lane_for_gpu_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
