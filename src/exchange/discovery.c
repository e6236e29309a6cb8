#include "towline/discovery.h"

#include "base/codec.h"
#include "base/os.h"
#include "exchange/channel.h"
#include "exchange/clerk.h"
#include "exchange/courier.h"
#include "exchange/listener.h"

enum {
    LABEL_MAX = 4096
};

struct tow_discovery {
    tow_agent *agent;
    unsigned forks;
    struct tow_options options;
    struct tow_ledger ledger;
    struct tow_courier courier;
    struct tow_listener *listener;

    pthread_mutex_t lock; /* for making these two, each when it is first needed */
    struct tow_loop *loop;
    struct tow_clerk *clerk;
};

static tow_status enter(const tow_discovery *discovery)
{
    if (discovery->forks != tow_fork_count())
        return tow_fail(TOW_ERR_CLOSED, "this discovery belongs to the parent of a fork");
    return TOW_OK;
}

static tow_status need_loop(tow_discovery *discovery)
{
    pthread_mutex_lock(&discovery->lock);
    tow_status status = discovery->loop ? TOW_OK : tow_loop_create(1, &discovery->loop);
    pthread_mutex_unlock(&discovery->lock);
    return status;
}

static tow_status enter_sockets(tow_discovery *discovery)
{
    tow_status status = enter(discovery);
    return status == TOW_OK ? need_loop(discovery) : status;
}

static tow_status enter_store(tow_discovery *discovery)
{
    tow_status status = enter(discovery);
    if (status != TOW_OK)
        return status;
    const struct tow_options *options = &discovery->options;
    if (!options->etcd && !options->tcpstore.endpoint)
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "no store is in use: set NIXL_ETCD_ENDPOINTS or NIXL_TCPSTORE_ENDPOINT, or "
                        "etcd_endpoints or tcpstore_endpoint");
    pthread_mutex_lock(&discovery->lock);
    if (!discovery->clerk)
        status = tow_clerk_create(options->etcd ? &tow_etcd_kind : &tow_tcpstore_kind,
                                  discovery->agent, options, &discovery->ledger, &discovery->clerk);
    pthread_mutex_unlock(&discovery->lock);
    return status;
}

tow_status tow_discovery_create(tow_agent *agent, const tow_setting *settings, tow_discovery **out)
{
    if (!agent || !out)
        return tow_fail_null();
    tow_discovery *discovery = calloc(1, sizeof(*discovery));
    if (!discovery)
        return tow_fail_memory();
    discovery->agent = agent;
    discovery->forks = tow_fork_count();
    pthread_mutex_init(&discovery->lock, NULL);
    pthread_mutex_init(&discovery->ledger.lock, NULL);
    struct tow_options *options = &discovery->options;
    struct tow_fault fault = tow_fault_of(tow_options_read(options, settings));
    tow_fault_keep(&fault, tow_courier_init(&discovery->courier, agent, &discovery->ledger,
                                            options->timeout_ns));
    tow_status status = tow_fault_raise(&fault);
    if (status == TOW_OK && options->listen)
        status = need_loop(discovery);
    if (status == TOW_OK && options->listen)
        status = tow_listener_create(agent, options, discovery->loop, &discovery->listener);
    if (status != TOW_OK) {
        tow_discovery_destroy(discovery);
        return status;
    }
    *out = discovery;
    return TOW_OK;
}

void tow_discovery_destroy(tow_discovery *discovery)
{
    if (!discovery || discovery->forks != tow_fork_count())
        return;
    if (discovery->listener)
        tow_listener_refuse(discovery->listener);
    if (discovery->clerk)
        tow_clerk_stop(discovery->clerk);
    tow_courier_drain(&discovery->courier, tow_now() + TOW_FAREWELL_NS);
    if (discovery->loop)
        tow_loop_destroy(discovery->loop);
    if (discovery->listener)
        tow_listener_destroy(discovery->listener);
    tow_courier_free(&discovery->courier);
    if (discovery->clerk)
        tow_clerk_destroy(discovery->clerk);
    tow_options_free(&discovery->options);
    pthread_mutex_destroy(&discovery->ledger.lock);
    pthread_mutex_destroy(&discovery->lock);
    free(discovery);
}

uint16_t tow_discovery_port(const tow_discovery *discovery)
{
    return discovery && discovery->listener ? tow_listener_port(discovery->listener) : 0;
}

static tow_status copy_bytes(const void *data, size_t size, tow_bytes *copy)
{
    struct tow_writer out = {0};
    tow_put(&out, data, size);
    return tow_writer_finish(&out, TOW_OK, copy);
}

static tow_status copy_or_export(tow_agent *agent, const tow_bytes *blob, tow_bytes *copy)
{
    if (!blob)
        return tow_metadata_export(agent, copy);
    if (!blob->data || blob->size == 0)
        return tow_fail(TOW_ERR_INVALID, "the metadata is empty");
    if (blob->size > TOW_METADATA_MAX)
        return tow_fail(TOW_ERR_LIMIT, "metadata of %zu bytes is over the limit", blob->size);
    return copy_bytes(blob->data, blob->size, copy);
}

static tow_status post(tow_discovery *discovery, const char *address, enum tow_verb verb,
                       tow_bytes body)
{
    return tow_courier_post(&discovery->courier, discovery->loop, address, verb, body);
}

tow_status tow_discovery_send(tow_discovery *discovery, const char *address, const tow_bytes *blob)
{
    tow_bytes copy = {0};
    tow_status status = discovery && address ? enter_sockets(discovery) : tow_fail_null();
    if (status == TOW_OK)
        status = copy_or_export(discovery->agent, blob, &copy);
    return status == TOW_OK ? post(discovery, address, TOW_VERB_LOAD, copy) : status;
}

tow_status tow_discovery_fetch(tow_discovery *discovery, const char *address)
{
    tow_status status = discovery && address ? enter_sockets(discovery) : tow_fail_null();
    return status == TOW_OK ? post(discovery, address, TOW_VERB_SEND, (tow_bytes){0}) : status;
}

tow_status tow_discovery_load(tow_discovery *discovery, const char *address, char *name)
{
    tow_status status = discovery && address ? enter_sockets(discovery) : tow_fail_null();
    return status == TOW_OK ? tow_courier_fetch(&discovery->courier, discovery->loop, address, name)
                            : status;
}

tow_status tow_discovery_withdraw(tow_discovery *discovery, const char *address)
{
    tow_status status = discovery && address ? enter_sockets(discovery) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    char text[TOW_NAME_MAX + TOW_INCARNATION_SIZE + 1];
    snprintf(text, sizeof(text), "%s" TOW_INCARNATION_TAG "%016lx",
             tow_agent_name(discovery->agent), tow_agent_incarnation(discovery->agent));
    tow_bytes copy;
    status = copy_bytes(text, strlen(text), &copy);
    return status == TOW_OK ? post(discovery, address, TOW_VERB_INVL, copy) : status;
}

static tow_status check_label(const char **label)
{
    /* An empty label would name the marker key. */
    if (!*label || !**label)
        *label = "metadata";
    if (strlen(*label) > LABEL_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a label is longer than %d bytes", LABEL_MAX);
    return TOW_OK;
}

tow_status tow_discovery_publish(tow_discovery *discovery, const char *label, const tow_bytes *blob)
{
    tow_bytes copy = {0};
    tow_status status = discovery ? enter_store(discovery) : tow_fail_null();
    if (status == TOW_OK)
        status = check_label(&label);
    if (status == TOW_OK)
        status = copy_or_export(discovery->agent, blob, &copy);
    const char *name = status == TOW_OK ? tow_agent_name(discovery->agent) : NULL;
    return name ? tow_clerk_order(discovery->clerk, TOW_PUBLISH, name, label, copy) : status;
}

tow_status tow_discovery_lookup(tow_discovery *discovery, const char *peer, const char *label)
{
    tow_status status = discovery && peer ? enter_store(discovery) : tow_fail_null();
    if (status == TOW_OK && (!*peer || strlen(peer) > TOW_NAME_MAX))
        return tow_fail(TOW_ERR_INVALID, "a peer's name has 1 to %d bytes", TOW_NAME_MAX);
    if (status == TOW_OK)
        status = check_label(&label);
    return status == TOW_OK
               ? tow_clerk_order(discovery->clerk, TOW_LOOK_UP, peer, label, (tow_bytes){0})
               : status;
}

tow_status tow_discovery_unpublish(tow_discovery *discovery)
{
    tow_status status = discovery ? enter_store(discovery) : tow_fail_null();
    return status == TOW_OK
               ? tow_clerk_order(discovery->clerk, TOW_UNPUBLISH, "", NULL, (tow_bytes){0})
               : status;
}

tow_status tow_discovery_flush(tow_discovery *discovery, int timeout_ms)
{
    tow_status status = discovery ? enter(discovery) : tow_fail_null();
    return status == TOW_OK ? tow_ledger_wait(&discovery->ledger, tow_deadline(timeout_ms))
                            : status;
}
