#include "backends/s3/s3.h"

#include "backends/s3/call.h"
#include "backends/s3/write.h"
#include "engines/objects/pool.h"
#include "net/gate.h"

struct s3 {
    struct tow_s3_service service;
    pthread_mutex_t lock; /* guards the settings until they are fixed */
    bool configured;
    atomic_bool used; /* the pool has started, so the settings are fixed */
};

static tow_status get(struct tow_object_thread *thread, struct tow_object_range *range)
{
    struct tow_s3_call call = {
        .method = "GET", .key = range->key, .size = range->size, .range = range};
    tow_status status = tow_s3_call(thread, &call);
    range->general = call.general;
    return status;
}

/* A HEAD's 404 does not say whether the object or the bucket is missing. Credentials may well be
 * good for objects only, so being refused the bucket is no failure. */
static tow_status check_bucket(struct tow_object_thread *thread)
{
    struct tow_s3_service *service = tow_s3_service_of(thread->pool);
    struct tow_s3_call call = {.method = "HEAD"};
    tow_status status = service->bucket_seen ? TOW_OK : tow_s3_call(thread, &call);
    if (status != TOW_OK && call.reply.status != 403)
        return status;
    service->bucket_seen = true;
    return TOW_OK;
}

static tow_status head(struct tow_object_thread *thread, const char *key, tow_stat *stat)
{
    struct tow_s3_call call = {.method = "HEAD", .key = key};
    tow_status status = tow_s3_call(thread, &call);
    if (status == TOW_OK)
        *stat =
            (tow_stat){.exists = true, .size = call.reply.length, .modified = call.reply.modified};
    return status == TOW_ERR_NOT_FOUND ? check_bucket(thread) : status;
}

static const struct tow_object_store store = {.name = "S3",
                                              .thread_name = "tow-s3",
                                              .reading = &tow_object_reading,
                                              .writing = &tow_s3_writing,
                                              .get = get,
                                              .stat = head};

static void destroy(struct tow_ref *ref)
{
    struct s3 *s3 = TOW_CONTAINER(ref, struct s3, service.pool.endpoint.ref);
    tow_object_pool_destroy(&s3->service.pool);
    tow_s3_config_free(&s3->service.config);
    pthread_mutex_destroy(&s3->lock);
    free(s3);
}

static tow_status s3_open(struct tow_services *services, const void *settings, void **instance)
{
    struct s3 *s3 = calloc(1, sizeof(*s3));
    if (!s3)
        return tow_fail_memory();
    tow_object_pool_init(&s3->service.pool, &store, services, destroy);
    pthread_mutex_init(&s3->lock, NULL);
    *instance = s3;
    return TOW_OK;
}

static void s3_close(void *instance)
{
    struct s3 *s3 = instance;
    tow_object_pool_stop(&s3->service.pool);
    tow_ref_put(&s3->service.pool.endpoint.ref);
}

static tow_status read_settings(struct s3 *s3, const tow_setting *settings)
{
    tow_gate_prepare();
    struct tow_s3_config config;
    tow_status status = tow_libcurl_load();
    if (status == TOW_OK)
        status = tow_s3_load_parser();
    if (status == TOW_OK)
        status = tow_s3_config_read(&config, settings);
    if (status != TOW_OK)
        return status;
    tow_s3_config_free(&s3->service.config);
    s3->service.config = config;
    struct tow_object_pool *pool = &s3->service.pool;
    pool->part_size = config.part_size;
    pool->connections = config.connections;
    pool->client.ca_bundle = config.ca_bundle;
    pool->client.proxy = config.proxy;
    s3->configured = true;
    return TOW_OK;
}

static tow_status configure(void *instance, const tow_setting *settings)
{
    struct s3 *s3 = instance;
    pthread_mutex_lock(&s3->lock);
    tow_status status =
        s3->used ? tow_fail(TOW_ERR_ACTIVE, "the route s3 has been used, so its settings are fixed")
                 : read_settings(s3, settings);
    pthread_mutex_unlock(&s3->lock);
    return status;
}

/* A bucket in the environment counts as the agent's, since its other objects are meant to be there.
 */
static tow_status use_bucket(void *instance, const char *bucket)
{
    struct s3 *s3 = instance;
    const char *usual = getenv("AWS_DEFAULT_BUCKET");
    bool has_usual = usual && usual[strspn(usual, " \t\r\n")];
    const tow_setting settings[] = {{"bucket", bucket}, {NULL, NULL}};
    pthread_mutex_lock(&s3->lock);
    tow_status status = s3->configured ? TOW_OK : read_settings(s3, has_usual ? NULL : settings);
    if (status == TOW_OK && strcmp(s3->service.config.bucket, bucket) != 0)
        status = tow_fail(TOW_ERR_INVALID,
                          "an agent has one bucket, and this one has \"%.100s\" from its settings, "
                          "an earlier URL or AWS_DEFAULT_BUCKET; use another agent for \"%.100s\"",
                          s3->service.config.bucket, bucket);
    pthread_mutex_unlock(&s3->lock);
    return status;
}

static tow_status use(struct s3 *s3)
{
    if (s3->used)
        return TOW_OK;
    pthread_mutex_lock(&s3->lock);
    tow_status status = s3->configured ? TOW_OK : read_settings(s3, NULL);
    if (status == TOW_OK && !s3->used)
        status = tow_object_pool_start(&s3->service.pool);
    s3->used = status == TOW_OK;
    pthread_mutex_unlock(&s3->lock);
    return status;
}

static tow_status check_key(const char *key)
{
    if (strlen(key) <= TOW_S3_KEY_MAX)
        return TOW_OK;
    return tow_fail(TOW_ERR_LIMIT,
                    "the key \"%.40s...\" has more than %d bytes, which is S3's limit", key,
                    TOW_S3_KEY_MAX);
}

/* An object is only a name until it is read or written, so `*key` stays unset. */
static tow_status claim(void *instance, struct tow_region *region, const char *description,
                        void **key)
{
    char number[24];
    snprintf(number, sizeof(number), "%lu", region->device);
    const char *name = description && *description ? description : number;
    tow_status status = check_key(name);
    if (status == TOW_OK)
        status = use(instance);
    if (status != TOW_OK)
        return status;
    region->facts.writable = true;
    region->name = strdup(name);
    return region->name ? TOW_OK : tow_fail_memory();
}

static tow_status keep_version(void *instance, struct tow_region *region)
{
    return (region->keys[TOW_S3_ID] = calloc(1, TOW_ETAG_SIZE)) ? TOW_OK : tow_fail_memory();
}

static void forget_version(void *instance, void *etag)
{
    free(etag);
}

static tow_status query(void *instance, const char *const *names, size_t count, tow_stat *stats)
{
    struct s3 *s3 = instance;
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = check_key(names[i]);
    if (status == TOW_OK)
        status = use(s3);
    return status == TOW_OK ? tow_object_query(&s3->service.pool, names, count, stats) : status;
}

static tow_status s3_connect(void *instance, const struct tow_identity *peer,
                             struct tow_reader address, struct tow_endpoint **endpoint)
{
    *endpoint = &((struct s3 *)instance)->service.pool.endpoint;
    tow_ref_get(&(*endpoint)->ref);
    return TOW_OK;
}

static tow_status attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = &TOW_CONTAINER(endpoint, struct tow_object_pool, endpoint)->carrier;
    return TOW_OK;
}

const struct tow_backend tow_s3_backend = {
    .name = "s3",
    .id = TOW_S3_ID,
    .local = true,
    .routes = {&tow_s3_route},
    .domain = {.dispose = forget_version},
    .storage = {.types = 1u << TOW_MEM_OBJECT,
                .claim = claim,
                .configure = configure,
                .query = query,
                .use_bucket = use_bucket,
                .keep_version = keep_version,
                .vet = tow_s3_vet},
    .open = s3_open,
    .close = s3_close,
    .connect = s3_connect,
};

const struct tow_route tow_s3_route = {
    .name = "s3",
    .summary = "objects: parallel ranged GETs and multipart PUTs",
    .backend = &tow_s3_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = 1u << TOW_MEM_OBJECT,
    .rank = 20,
    .latency_ns = 500e3,
    .block_ns = 10e3,
    .bytes_per_ns = 1,
    .attach = attach,
};
