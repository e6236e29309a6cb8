#include "backends/s3/s3.h"

#include "backends/s3/layout.h"
#include "backends/s3/query.h"
#include "net/gate.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct s3 {
    struct tow_s3_pool *pool;
    pthread_mutex_t lock;
    bool configured;
    atomic_bool used;
};

static tow_status s3_open(struct tow_services *services, const void *settings, void **instance)
{
    struct s3 *s3 = calloc(1, sizeof(*s3));
    if (!s3 || !(s3->pool = tow_s3_pool_create(services))) {
        free(s3);
        return tow_fail_memory();
    }
    pthread_mutex_init(&s3->lock, NULL);
    *instance = s3;
    return TOW_OK;
}

static void s3_close(void *instance)
{
    struct s3 *s3 = instance;
    tow_s3_pool_stop(s3->pool);
    tow_ref_put(&s3->pool->endpoint.ref);
    pthread_mutex_destroy(&s3->lock);
    free(s3);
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
    tow_s3_config_free(&s3->pool->service.config);
    s3->pool->service.config = config;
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

static tow_status use(struct s3 *s3)
{
    if (s3->used)
        return TOW_OK;
    pthread_mutex_lock(&s3->lock);
    tow_status status = s3->configured ? TOW_OK : read_settings(s3, NULL);
    if (status == TOW_OK && !s3->used)
        status = tow_s3_pool_start(s3->pool);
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

/* An object is only a name until it is read or written, so the region needs no key. */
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

static tow_status query(void *instance, const char *const *names, size_t count, tow_stat *stats)
{
    struct s3 *s3 = instance;
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = check_key(names[i]);
    if (status == TOW_OK)
        status = use(s3);
    return status == TOW_OK ? tow_s3_query(s3->pool, names, count, stats) : status;
}

static tow_status vet(const struct tow_plan *plan, tow_direction direction)
{
    struct tow_s3_layout layout = {0};
    tow_status status = direction == TOW_WRITE ? tow_s3_layout_make(plan, &layout) : TOW_OK;
    free(layout.tiles);
    return status;
}

static tow_status s3_connect(void *instance, const struct tow_identity *peer,
                             struct tow_reader address, struct tow_endpoint **endpoint)
{
    *endpoint = &((struct s3 *)instance)->pool->endpoint;
    tow_ref_get(&(*endpoint)->ref);
    return TOW_OK;
}

static tow_status attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = &TOW_CONTAINER(endpoint, struct tow_s3_pool, endpoint)->carrier;
    return TOW_OK;
}

const struct tow_backend tow_s3_backend = {
    .name = "s3",
    .id = TOW_S3_ID,
    .local = true,
    .routes = {&tow_s3_route},
    .storage = {.types = 1u << TOW_MEM_OBJECT,
                .claim = claim,
                .configure = configure,
                .query = query,
                .vet = vet},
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
