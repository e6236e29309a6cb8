#include "mooncake/engine.h"

#include "base/os.h"
#include "base/parse.h"

#include <unistd.h>

/* Mooncake's, which users have opened in their firewalls. */
enum {
    FIRST_PORT = 15000,
    LAST_PORT = 17000
};

/* NULL if the variable is unset or empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Leaves `*value` alone if the variable is not set. */
static tow_status read_count(const char *name, uint64_t least, uint64_t most, uint64_t *value)
{
    const char *text = variable(name);
    if (text && tow_parse_count(text, least, most, value) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "%s: %s", name, tow_last_error());
    return TOW_OK;
}

/* Towline's own variables win over Mooncake's. Two hosts may give themselves the same name, so the
 * agent's has a random part. */
static tow_status create_agent(const char *host, const char *protocol, const char *devices,
                               tow_agent **agent)
{
    uint64_t seconds = 0, random;
    tow_status status = read_count("MC_TRANSFER_TIMEOUT", 0, INT32_MAX, &seconds);
    if (status != TOW_OK || (status = tow_random(&random, sizeof(random))) != TOW_OK)
        return status;
    char name[300], timeout[24];
    snprintf(name, sizeof(name), "%.255s/%016lx", host, random);
    snprintf(timeout, sizeof(timeout), "%lu s", tow_max(seconds, 5));
    bool timed = variable("MC_TRANSFER_TIMEOUT") && !variable("TOW_TIMEOUT_MS");
    bool no_rdma = getenv("MC_FORCE_TCP") && !variable("TOW_ROUTES");
    bool efa = tow_word_in(protocol, "efa");
    const tow_setting settings[] = {{"timeout_ms", timed ? timeout : NULL},
                                    {"routes", no_rdma ? "map,ring,cma,tcp" : NULL},
                                    {"fabric_wanted", efa ? "1" : NULL},
                                    {"ucx_devices", *devices && !efa && !no_rdma ? devices : NULL},
                                    {0}};
    return tow_agent_create(name, settings, agent);
}

/* Tries the ports of the range in turn, from one that depends on the agent. Like Mooncake's, the
 * listener serves every host, with or without a key. */
static tow_status start_listener(tow_agent *agent, tow_discovery **discovery)
{
    uint64_t first = FIRST_PORT, last = LAST_PORT;
    if (read_count("MC_MIN_RPC_PORT", 1, UINT16_MAX, &first) != TOW_OK ||
        read_count("MC_MAX_RPC_PORT", 1, UINT16_MAX, &last) != TOW_OK)
        return TOW_ERR_INVALID;
    if (first > last)
        return tow_fail(TOW_ERR_INVALID, "MC_MIN_RPC_PORT is %lu, above MC_MAX_RPC_PORT, %lu",
                        first, last);
    char port[8];
    const char *bind = variable("TOW_BIND");
    const tow_setting settings[] = {{"listen", port}, {"bind", bind ? bind : "all"}, {0}};
    uint64_t count = last - first + 1, start = tow_agent_incarnation(agent) % count;
    for (uint64_t i = 0; i < count; i++) {
        snprintf(port, sizeof(port), "%u", (uint16_t)(first + (start + i) % count));
        tow_status status = tow_discovery_create(agent, settings, discovery);
        if (status != TOW_ERR_IO)
            return status;
    }
    return tow_fail(TOW_ERR_IO, "no port from %lu to %lu is free: %s", first, last,
                    tow_last_error());
}

tow_status mc_engine_open(struct mc_engine *engine, const char *host, const char *metadata_server,
                          const char *protocol, const char *devices)
{
    *engine = (struct mc_engine){.owner = getpid()};
    /* The server's address is not repeated, since it may hold a password. */
    if (!tow_word_in(metadata_server, "p2phandshake"))
        return tow_fail(TOW_ERR_UNSUPPORTED, "Towline uses no metadata server of Mooncake's: give "
                                             "P2PHANDSHAKE, or set TOW_MOONCAKE=mooncake");
    if (tow_word_in(protocol, "ascend hip musa xgmi"))
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "the protocol %s is for accelerators that Towline does not support: set "
                        "TOW_MOONCAKE=mooncake",
                        protocol);
    struct tow_fault fault = tow_fault_of(create_agent(host, protocol, devices, &engine->agent));
    if (fault.status == TOW_OK)
        tow_fault_keep(&fault, mc_regions_init(&engine->regions, engine->agent));
    if (fault.status == TOW_OK)
        tow_fault_keep(&fault, start_listener(engine->agent, &engine->discovery));
    mc_targets_init(&engine->targets, engine->agent, engine->discovery);
    mc_pending_init(&engine->pending);
    if (fault.status != TOW_OK)
        mc_engine_close(engine);
    return tow_fault_raise(&fault);
}

void mc_engine_close(struct mc_engine *engine)
{
    if (!engine->agent || engine->owner != getpid())
        return;
    tow_agent_wind_down(engine->agent, 0); /* a collector must not wait for a frozen peer */
    tow_discovery_destroy(engine->discovery);
    mc_pending_free(&engine->pending);
    mc_targets_free(&engine->targets);
    mc_regions_free(&engine->regions, tow_agent_destroy(engine->agent) == TOW_OK);
    *engine = (struct mc_engine){0};
}

tow_status mc_transfer(struct mc_engine *engine, const struct mc_order *order)
{
    struct mc_batch batch;
    tow_status status = mc_batch_start(&batch, &engine->regions, &engine->targets, order);
    if (status != TOW_OK)
        return status;
    status = mc_batch_advance(&batch, true);
    mc_batch_end(&batch);
    return status == TOW_OK ? TOW_OK : tow_fail(status, "%s: %s", order->target, tow_last_error());
}

mc_code mc_probe(struct mc_engine *engine, const char *target, uint64_t *first_address)
{
    struct mc_inventory *inventory;
    tow_status status = mc_targets_inventory(&engine->targets, target, tow_now(), &inventory);
    *first_address = status == TOW_OK ? inventory->first_address : 0;
    if (status != TOW_OK)
        return status == TOW_ERR_INVALID || status == TOW_ERR_NOT_FOUND ? MC_BAD_NAME
                                                                        : MC_UNREACHABLE;
    tow_ref_put(&inventory->ref);
    return MC_OK;
}
