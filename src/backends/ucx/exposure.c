#include "backends/ucx/exposure.h"

#include "backends/ucx/interfaces.h"
#include "backends/ucx/packed.h"
#include "backends/ucx/ucx.h"
#include "base/log.h"

#include <errno.h>
#include <glob.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEVICES_MAX = 64 /* UCX aborts at a longer list */
};

static bool is_named(const struct tow_ucx_context *context)
{
    return context->host->named >> TOW_UCX_ID & 1;
}

/* UCX has merged its files, its variables and our changes, and only prints the result. The caller
 * frees it. */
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

static bool list_has(const char *list, const char *item, size_t length)
{
    for (; *list; list += *list == ',') {
        size_t size = strcspn(list, ",");
        if (size == length && strncmp(list, item, length) == 0)
            return true;
        list += size;
    }
    return false;
}

static bool lists(const char *list, const char *item)
{
    return list_has(list, item, strlen(item));
}

static tow_status change(ucp_config_t *config, const char *key, const char *value)
{
    if (tow_ucp.config_modify(config, key, value) == UCS_OK)
        return TOW_OK;
    return tow_fail(TOW_ERR_UNSUPPORTED, "UCX refuses %s=%s", key, value);
}

/* A plain list names each transport that it opens, and stays as it is. */
static tow_status limit_transports(struct tow_ucx_context *context, ucp_config_t *config)
{
    char *given = read_setting(config, "TLS"), *wanted = NULL;
    if (!given)
        return tow_fail_memory();
    tow_status status = TOW_OK;
    bool excludes = given[0] == '^';
    context->rdma_only = excludes || lists(given, "all");
    if (context->rdma_only) {
        bool keeps = excludes && given[1];
        if (asprintf(&wanted, "^%s%stcp,sm", keeps ? given + 1 : "", keeps ? "," : "") < 0)
            wanted = NULL;
        status = wanted ? change(config, "TLS", wanted) : tow_fail_memory();
    }
    free(wanted);
    free(given);
    return status;
}

struct choice {
    const char *given; /* the user's list, as UCX prints it */
    struct tow_writer list;
    size_t count;
};

/* `name` may end in an RDMA port, which the user's list may leave out. */
static bool user_allows(const struct choice *choice, const char *name)
{
    bool excludes = choice->given[0] == '^';
    const char *list = choice->given + excludes;
    return (lists(list, name) || list_has(list, name, strcspn(name, ":")) || lists(list, "all")) !=
           excludes;
}

static void choose(struct choice *choice, const char *name)
{
    if (choice->count == DEVICES_MAX)
        return;
    tow_put(&choice->list, ",", choice->count++ != 0);
    tow_put(&choice->list, name, strlen(name));
}

static void choose_rdma_ports(struct choice *choice)
{
    static const char root[] = "/sys/class/infiniband/";
    glob_t ports;
    if (glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports) != 0)
        return;
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        const char *device = ports.gl_pathv[i] + sizeof(root) - 1;
        char name[128];
        snprintf(name, sizeof(name), "%.*s:%s", (int)strcspn(device, "/"), device,
                 strrchr(device, '/') + 1);
        if (user_allows(choice, name))
            choose(choice, name);
    }
    globfree(&ports);
}

/* Returns whether `bind` has ruled out an interface that the user's list allows. */
static bool choose_interfaces(struct choice *choice, const struct ifaddrs *all,
                              const struct tow_addresses *bound)
{
    bool dropped = false;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (!tow_ucx_would_listen_on(all, one) || !user_allows(choice, one->ifa_name))
            continue;
        if (tow_ucx_is_bound(bound, tow_ucx_ip_of(one->ifa_addr)))
            choose(choice, one->ifa_name);
        else
            dropped = true;
    }
    return dropped;
}

static tow_status limit_devices(const struct tow_addresses *bound, ucp_config_t *config)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return tow_fail_errno(TOW_ERR_IO, errno, "cannot list the interfaces");
    char *given = read_setting(config, "NET_DEVICES");
    struct choice choice = {.given = given};
    if (given) {
        choose_rdma_ports(&choice);
        if (choose_interfaces(&choice, all, bound) && !choice.count)
            tow_log(TOW_LOG_WARN,
                    "UCX gets no network device: TOW_BIND lacks the first address of each "
                    "interface in \"%.100s\"",
                    given);
    }
    tow_put_u8(&choice.list, 0);
    tow_status status = given && !choice.list.failed
                            ? change(config, "NET_DEVICES", (char *)choice.list.data)
                            : tow_fail_memory();
    free(choice.list.data);
    free(given);
    freeifaddrs(all);
    return status;
}

static tow_status read_bind(const struct tow_ucx_context *context, struct tow_addresses *bound)
{
    tow_status status = tow_addresses_parse(bound, context->host->settings->bind, 0);
    return status == TOW_OK ? TOW_OK : tow_fail(status, "TOW_BIND: %s", tow_last_error());
}

tow_status tow_ucx_exposure_limit(struct tow_ucx_context *context, ucp_config_t *config)
{
    tow_status status = is_named(context) ? TOW_OK : limit_transports(context, config);
    if (status != TOW_OK || context->rdma_only || !context->host->settings->bind)
        return status;
    status = read_bind(context, &context->bound);
    if (status != TOW_OK || tow_ucx_binds_all(&context->bound)) {
        context->bound.count = 0;
        return status;
    }
    return limit_devices(&context->bound, config);
}

/* An interface may have changed since it was chosen, and `bind` may name it, not its address. */
static tow_status check_listeners(const struct tow_ucx_context *context, struct tow_reader address)
{
    struct tow_ucx_homes homes;
    struct tow_addresses now = {0};
    tow_status status = tow_ucx_homes_find(&homes, address);
    for (size_t i = 0; status == TOW_OK && i < homes.count; i++) {
        const struct tow_ucx_home *home = &homes.at[i];
        if (!(home->transports & TOW_UCX_TCP) || tow_ucx_is_bound(&context->bound, home->ip))
            continue;
        status = now.count ? TOW_OK : read_bind(context, &now);
        if (status == TOW_OK && !tow_ucx_is_bound(&now, home->ip))
            status = tow_fail(TOW_ERR_NO_ROUTE, "UCX would listen on an address outside TOW_BIND");
    }
    return status;
}

tow_status tow_ucx_exposure_check(const struct tow_ucx_context *context, struct tow_reader address)
{
    unsigned transports = tow_ucx_address_transports(address);
    if (context->rdma_only && (transports & (TOW_UCX_TCP | TOW_UCX_SHARED_MEMORY)))
        return tow_fail(TOW_ERR_NO_ROUTE, "UCX has opened TCP or shared memory unasked; "
                                          "TOW_ROUTES=auto,ucx accepts that");
    if (!is_named(context) && !transports)
        return tow_fail(TOW_ERR_NO_ROUTE, "UCX has no RDMA transport that it can use here; "
                                          "TOW_ROUTES=auto,ucx turns it on anyway");
    return context->bound.count ? check_listeners(context, address) : TOW_OK;
}
