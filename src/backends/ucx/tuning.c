#include "backends/ucx/tuning.h"

#include "base/codec.h"
#include "base/log.h"
#include "base/parse.h"
#include "net/rdma.h"
#include "net/ucx_syntax.h"

#include <glob.h>
#include <unistd.h>

enum hardware {
    ANY,
    RDMA, /* before 1.21, UCX warns of a setting that no device has taken */
    EFA,
    RDMA_NIC, /* a context that keeps to one RDMA port */
    TCP_NIC   /* one that keeps to an interface */
};

static const struct choice {
    const char *key, *value;
    unsigned since; /* the minor version of UCX */
    enum hardware needs;
} choices[] = {
    /* These are NIXL's. Several decide UCX's lanes, on which the two ends must agree. */
    {"RNDV_THRESH", "inf"},
    {"MAX_RMA_RAILS", "2", 14},
    {"MAX_HCA_PER_GPU", "auto", 21},
    {"RNDV_PIPELINE_ERROR_HANDLING", "y", 22},
    {"IB_PCI_RELAXED_ORDERING", "try", 0, RDMA},
    {"RC_FENCE", "none", 0, RDMA},
    {"ADDRESS_VERSION", "v2", 0, EFA},
    {"MAX_COMPONENT_MDS", "32", 19, EFA},

    /* Or a silent link would hold a worker in connect(), and the other routes' work with it. An
     * older UCX would warn of the setting wherever TCP is not among its transports. */
    {"TCP_CONN_NB", "y", 21},
    {"TCP_CONN_NB", "y", 0, TCP_NIC},

    /* Without its registration cache, UCX reckons that each zero-copy transfer has to register its
     * buffer first, and so it copies instead. Towline's buffers are registered already. This is the
     * cost that UCX reckons with when the cache is on. */
    {"IB_MEM_REG_OVERHEAD", "360ns", 16, RDMA},
    {"IB_MEM_REG_GROWTH", "0", 16, RDMA},

    /* UCX 1.22 crashes if a peer connects to a device that is not the best route back to it. The
     * links' own trials show which NICs reach each other. */
    {"IB_ROCE_REACHABILITY_MODE", "all", 19, RDMA_NIC},
};

static bool has_efa(void)
{
    glob_t found;
    if (glob("/sys/bus/pci/drivers/efa/*:*", GLOB_NOSORT, NULL, &found) != 0)
        return false;
    globfree(&found);
    return true;
}

/* UCX's own variables take precedence, as they do in NIXL. */
static bool is_in_environment(const char *key)
{
    char variable[256];
    snprintf(variable, sizeof(variable), "UCX_%s", key);
    return getenv(variable);
}

/* NIXL's callers name an RDMA device without its port. */
static tow_status set_devices(ucp_config_t *config, const char *text)
{
    struct tow_writer list = {0};
    char item[128], path[160];
    tow_status status;
    while ((status = tow_parse_item(&text, item, sizeof(item))) == TOW_OK) {
        snprintf(path, sizeof(path), "/sys/class/infiniband/%s", item);
        tow_put(&list, ",", list.size != 0);
        tow_put(&list, item, strlen(item));
        if (access(path, F_OK) == 0)
            tow_put(&list, ":1", 2);
    }
    tow_put_u8(&list, 0);
    if (status >= 0 && list.failed)
        status = tow_fail_memory();
    if (status >= 0 && list.size > 1 &&
        tow_ucp.config_modify(config, "NET_DEVICES", (char *)list.data) != UCS_OK)
        status = tow_fail(TOW_ERR_INVALID, "UCX refuses \"%s\"", list.data);
    free(list.data);
    return status < 0 ? tow_fail(status, "TOW_UCX_DEVICES: %s", tow_last_error()) : TOW_OK;
}

/* One setting may serve hosts with different versions of UCX, so a refusal is only a warning. */
static tow_status set_pairs(ucp_config_t *config, const char *text)
{
    char *copy = strdup(text);
    if (!copy)
        return tow_fail_memory();
    const char *key, *value;
    for (char *rest = copy; tow_ucx_pair_next(&rest, &key, &value);) {
        if (*key && (!value || (!is_in_environment(key) &&
                                tow_ucp.config_modify(config, key, value) != UCS_OK)))
            tow_log(TOW_LOG_WARN, "TOW_UCX_CONFIG: UCX does not take %s=%s", key,
                    value ? value : "");
    }
    free(copy);
    return TOW_OK;
}

static void apply_choices(ucp_config_t *config, const char *device)
{
    struct tow_rdma_port port = {0};
    bool has_rdma = tow_rdma_find_active(&port), is_efa = has_efa();
    bool is_port = device && strchr(device, ':');
    const bool has[] = {[ANY] = true,
                        [RDMA] = has_rdma,
                        [EFA] = is_efa,
                        [RDMA_NIC] = is_port && !is_efa,
                        [TCP_NIC] = device && !is_port};
    for (const struct choice *one = choices; one < choices + TOW_COUNT(choices); one++) {
        if (tow_ucp.minor_version < one->since || !has[one->needs] || is_in_environment(one->key))
            continue;
        /* Before 1.17, a transport's setting is changed by its name without the prefix. */
        bool is_bare = (one->needs == RDMA || one->needs == TCP_NIC) && tow_ucp.minor_version < 17;
        tow_ucp.config_modify(config, is_bare ? strchr(one->key, '_') + 1 : one->key, one->value);
    }
}

tow_status tow_ucx_tune(ucp_config_t *config, const struct tow_nic_settings *settings,
                        const char *device)
{
    /* A registration cache could only be right with hooks on the allocator. */
    tow_ucp.config_modify(config, "RCACHE_ENABLE", "no");
    apply_choices(config, device);
    tow_status status = settings->config ? set_pairs(config, settings->config) : TOW_OK;
    return status == TOW_OK && settings->devices ? set_devices(config, settings->devices) : status;
}
