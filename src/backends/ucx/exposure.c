#include "backends/ucx/exposure.h"

#include "backends/ucx/interfaces.h"
#include "backends/ucx/packed.h"
#include "backends/ucx/settings.h"
#include "base/log.h"
#include "net/rdma.h"
#include "net/ucx_syntax.h"

#include <net/if.h>

enum {
    DEVICES_MAX = 64 /* UCX aborts at a longer list */
};

/* The value of a setting, from malloc. UCX has merged its files, its variables and our changes, and
 * shows the result only by printing it. */
static char *read_setting(const ucp_config_t *config, const char *key)
{
    char *text = NULL, *value = NULL, start[32];
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    fputc('\n', stream);
    tow_ucp.config_print(config, stream, "", UCS_CONFIG_PRINT_CONFIG);
    if (fclose(stream) == 0) {
        snprintf(start, sizeof(start), "\nUCX_%s=", key);
        const char *found = strstr(text, start);
        found = found ? found + strlen(start) : "all";
        value = strndup(found, strcspn(found, "\n"));
    }
    free(text);
    return value;
}

static tow_status change(ucp_config_t *config, const char *key, const char *value)
{
    if (tow_ucp.config_modify(config, key, value) == UCS_OK)
        return TOW_OK;
    return tow_fail(TOW_ERR_UNSUPPORTED, "UCX refuses %s=%s", key, value);
}

/* Excludes TCP and shared memory, unless the user has listed the transports to open by name. */
static tow_status limit_transports(struct tow_ucx_exposure *exposure, ucp_config_t *config)
{
    const char *given = exposure->given_transports;
    char *wanted = NULL;
    tow_status status = TOW_OK;
    bool excludes = given[0] == '^';
    exposure->rdma_only = excludes || tow_ucx_list_names(given, "all");
    if (exposure->rdma_only) {
        bool keeps = excludes && given[1];
        if (asprintf(&wanted, "^%s%stcp,sm", keeps ? given + 1 : "", keeps ? "," : "") < 0)
            wanted = NULL;
        status = wanted ? change(config, "TLS", wanted) : tow_fail_memory();
    }
    free(wanted);
    return status;
}

/* A list of devices, while it is being put together. */
struct choice {
    const char *given; /* the user's list, as UCX prints it */
    struct tow_writer list;
    size_t count;
};

static void choose(struct choice *choice, const char *name)
{
    if (choice->count == DEVICES_MAX)
        return;
    tow_put(&choice->list, ",", choice->count++ != 0);
    tow_put(&choice->list, name, strlen(name));
}

static bool choose_rdma_port(const struct tow_rdma_port *port, void *arg)
{
    struct choice *choice = arg;
    if (tow_ucx_list_allows(choice->given, port->name))
        choose(choice, port->name);
    return false;
}

/* Returns whether `bind` has ruled out an interface that the user's list allows. */
static bool choose_interfaces(struct choice *choice, const struct ifaddrs *all,
                              const struct tow_addresses *bound)
{
    bool dropped = false;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (!tow_ucx_would_listen_on(all, one) ||
            !tow_ucx_list_allows(choice->given, one->ifa_name))
            continue;
        if (!bound->count || tow_ucx_is_bound(bound, tow_ucx_ip_of(one->ifa_addr)))
            choose(choice, one->ifa_name);
        else
            dropped = true;
    }
    return dropped;
}

/* Gives UCX the full name of each device that the user's list and `bind` allow. */
static tow_status spell_out_devices(const struct tow_ucx_exposure *exposure, ucp_config_t *config)
{
    struct ifaddrs *all;
    if (tow_interfaces_list(&all) != TOW_OK)
        return TOW_ERR_IO;
    struct choice choice = {.given = exposure->given_devices};
    tow_rdma_find(choose_rdma_port, &choice, &(struct tow_rdma_port){0});
    if (choose_interfaces(&choice, all, &exposure->bound) && !choice.count)
        tow_log(TOW_LOG_WARN,
                "UCX gets no network device: TOW_BIND lacks the first address of each "
                "interface in \"%.100s\"",
                choice.given);
    tow_put_u8(&choice.list, 0);
    tow_status status = choice.list.failed
                            ? tow_fail_memory()
                            : change(config, "NET_DEVICES", (char *)choice.list.data);
    free(choice.list.data);
    freeifaddrs(all);
    return status;
}

static bool is_named_without_port(const struct tow_rdma_port *port, void *devices)
{
    return tow_ucx_list_names(devices, port->device);
}

/* Whether the list has syntax that the loaded UCX does not know. The UCX in NIXL's wheel takes
 * exclusions, ranges and devices without a port. Before 1.22, UCX may take each of them for the
 * name of a device that does not exist. */
static bool is_too_new(char *devices)
{
    return tow_ucp.minor_version < 22 &&
           (strpbrk(devices, "^[") ||
            tow_rdma_find(is_named_without_port, devices, &(struct tow_rdma_port){0}));
}

static tow_status read_bind(const struct tow_ucx_exposure *exposure, struct tow_addresses *bound)
{
    tow_status status = tow_addresses_parse(bound, exposure->settings->bind, 0);
    return status == TOW_OK ? TOW_OK : tow_fail(status, "TOW_BIND: %s", tow_last_error());
}

tow_status tow_ucx_exposure_limit(struct tow_ucx_exposure *exposure,
                                  const struct tow_services *services, ucp_config_t *config)
{
    exposure->settings = services->settings;
    exposure->is_named = services->named >> TOW_UCX_ID & 1;
    exposure->given_transports = read_setting(config, "TLS");
    exposure->given_devices = read_setting(config, "NET_DEVICES");
    if (!exposure->given_transports || !exposure->given_devices)
        return tow_fail_memory();
    tow_status status = exposure->is_named ? TOW_OK : limit_transports(exposure, config);
    if (status == TOW_OK && !exposure->rdma_only && exposure->settings->bind)
        status = read_bind(exposure, &exposure->bound);
    if (status != TOW_OK || tow_ucx_binds_all(&exposure->bound))
        exposure->bound.count = 0;
    if (status == TOW_OK && (exposure->bound.count || is_too_new(exposure->given_devices)))
        status = spell_out_devices(exposure, config);
    return status;
}

/* Fails if UCX listens outside `bind`. An interface's address may have changed since the interface
 * was chosen. `bind` may name the interface itself, so it is read again before an address is
 * refused. */
static tow_status check_listeners(const struct tow_ucx_exposure *exposure,
                                  struct tow_reader address)
{
    struct tow_ucx_homes homes;
    struct tow_addresses now = {0};
    tow_status status = tow_ucx_homes_find(&homes, address);
    for (size_t i = 0; status == TOW_OK && i < homes.count; i++) {
        const struct tow_ucx_home *home = &homes.at[i];
        if (!(home->transports & TOW_UCX_TCP) || tow_ucx_is_bound(&exposure->bound, home->ip))
            continue;
        status = now.count ? TOW_OK : read_bind(exposure, &now);
        if (status == TOW_OK && !tow_ucx_is_bound(&now, home->ip))
            status = tow_fail(TOW_ERR_NO_ROUTE, "UCX would listen on an address outside TOW_BIND");
    }
    return status;
}

tow_status tow_ucx_exposure_check(const struct tow_ucx_exposure *exposure,
                                  struct tow_reader address)
{
    unsigned transports = tow_ucx_address_transports(address);
    if (exposure->rdma_only && (transports & (TOW_UCX_TCP | TOW_UCX_SHARED_MEMORY)))
        return tow_fail(TOW_ERR_NO_ROUTE, "UCX has opened TCP or shared memory unasked; "
                                          "TOW_ROUTES=auto,ucx accepts that");
    if (!exposure->is_named && !transports)
        return tow_fail(TOW_ERR_NO_ROUTE, "UCX finds no RDMA transport");
    return exposure->bound.count ? check_listeners(exposure, address) : TOW_OK;
}
