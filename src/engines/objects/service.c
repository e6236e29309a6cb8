#include "engines/objects/service.h"

#include "engines/objects/text.h"
#include "net/gate.h"

static void destroy(struct tow_ref *ref)
{
    struct tow_object_service *service =
        TOW_CONTAINER(ref, struct tow_object_service, pool.endpoint.ref);
    tow_object_pool_destroy(&service->pool);
    pthread_mutex_destroy(&service->lock);
    service->dialect->destroy(service);
}

void tow_object_service_init(struct tow_object_service *service,
                             const struct tow_object_dialect *dialect,
                             struct tow_services *services)
{
    service->dialect = dialect;
    tow_object_pool_init(&service->pool, &dialect->store, services, destroy);
    tow_wallet_init(&service->wallet);
    pthread_mutex_init(&service->lock, NULL);
}

void tow_object_close(void *instance)
{
    struct tow_object_service *service = instance;
    tow_object_pool_stop(&service->pool);
    tow_wallet_destroy(&service->wallet);
    if (service->source)
        tow_wallet_destroy(service->source);
    tow_ref_put(&service->pool.endpoint.ref);
}

tow_status tow_object_service_read(struct tow_object_service *service, const tow_setting *given)
{
    tow_gate_prepare();
    tow_status status = tow_libcurl_load();
    if (status == TOW_OK)
        status = tow_xml_load();
    if (status == TOW_OK)
        status = service->dialect->configure(service, given);
    if (status == TOW_OK)
        service->configured = true;
    return status;
}

tow_status tow_object_configure(void *instance, const tow_setting *settings)
{
    struct tow_object_service *service = instance;
    pthread_mutex_lock(&service->lock);
    tow_status status =
        service->used
            ? tow_fail(TOW_ERR_ACTIVE, "the route %s has been used, so its settings are fixed",
                       service->dialect->route)
            : tow_object_service_read(service, settings);
    pthread_mutex_unlock(&service->lock);
    return status;
}

static void equip(const struct tow_object_service *service, struct tow_wallet *wallet)
{
    wallet->petitioner.ca_bundle = service->settings->ca_bundle;
    wallet->petitioner.proxy = service->settings->proxy;
    wallet->petitioner.timeout_ns = service->pool.client.timeout_ns;
}

static tow_status start(struct tow_object_service *service)
{
    struct tow_object_pool *pool = &service->pool;
    pool->part_size = service->settings->part_size;
    pool->connections = service->settings->connections;
    pool->client.ca_bundle = service->settings->ca_bundle;
    pool->client.proxy = service->settings->proxy;
    equip(service, &service->wallet);
    if (service->source)
        equip(service, service->source);
    tow_status status = service->dialect->start(service);
    return status == TOW_OK ? tow_object_pool_start(pool) : status;
}

static tow_status use(struct tow_object_service *service)
{
    if (service->used)
        return TOW_OK;
    pthread_mutex_lock(&service->lock);
    tow_status status = service->configured ? TOW_OK : tow_object_service_read(service, NULL);
    if (status == TOW_OK && !service->used)
        status = start(service);
    service->used = status == TOW_OK;
    pthread_mutex_unlock(&service->lock);
    return status;
}

/* An object is only a name until it is read or written, so `*key` stays unset. */
tow_status tow_object_claim(void *instance, struct tow_region *region, const char *description,
                            void **key)
{
    struct tow_object_service *service = instance;
    char number[24];
    snprintf(number, sizeof(number), "%lu", region->device);
    const char *name = description && *description ? description : number;
    tow_status status = use(service);
    if (status == TOW_OK)
        status = service->dialect->check_key(service, name);
    if (status != TOW_OK)
        return status;
    region->facts.writable = true;
    region->name = strdup(name);
    return region->name ? TOW_OK : tow_fail_memory();
}

tow_status tow_object_keep_version(void *instance, struct tow_region *region)
{
    return (region->keys[region->keeper] = calloc(1, TOW_ETAG_SIZE)) ? TOW_OK : tow_fail_memory();
}

void tow_object_forget_version(void *instance, void *etag)
{
    free(etag);
}

tow_status tow_object_look_up(void *instance, const char *const *names, size_t count,
                              tow_stat *stats)
{
    struct tow_object_service *service = instance;
    tow_status status = use(service);
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = service->dialect->check_key(service, names[i]);
    return status == TOW_OK ? tow_object_query(&service->pool, names, count, stats) : status;
}

tow_status tow_object_connect(void *instance, const struct tow_identity *peer,
                              struct tow_reader address, struct tow_endpoint **endpoint)
{
    *endpoint = &((struct tow_object_service *)instance)->pool.endpoint;
    tow_ref_get(&(*endpoint)->ref);
    return TOW_OK;
}

tow_status tow_object_attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = &TOW_CONTAINER(endpoint, struct tow_object_pool, endpoint)->carrier;
    return TOW_OK;
}
