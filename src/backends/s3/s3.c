#include "backends/s3/s3.h"

#include "backends/s3/aws/fetch.h"
#include "backends/s3/aws/sign.h"
#include "backends/s3/protocol.h"
#include "backends/s3/session.h"
#include "backends/s3/stat.h"
#include "engines/objects/service.h"
#include "engines/objects/write.h"

enum {
    KEY_MAX = 1024
};

static tow_status configure(struct tow_object_service *service, const tow_setting *given)
{
    struct tow_s3 *s3 = tow_s3_of(service);
    struct tow_s3_config config;
    tow_status status = tow_s3_config_read(&config, given);
    if (status == TOW_OK) {
        tow_s3_config_free(&s3->config);
        s3->config = config;
    }
    return status;
}

static tow_status fetch_chain(struct tow_s3 *s3, struct tow_wallet *wallet,
                              struct tow_credential *fresh)
{
    return tow_aws_fetch(&s3->config.chain, s3->config.site.region, &wallet->petitioner, fresh);
}

static tow_status fetch_role(struct tow_wallet *wallet, struct tow_credential *fresh)
{
    return fetch_chain(TOW_CONTAINER(wallet, struct tow_s3, role), wallet, fresh);
}

static tow_status fetch_own(struct tow_wallet *wallet, struct tow_credential *fresh)
{
    struct tow_s3 *s3 = TOW_CONTAINER(wallet, struct tow_s3, service.wallet);
    if (s3->config.site.has_sessions)
        return tow_s3_open_session(&s3->config.site, &s3->role, &wallet->petitioner, fresh);
    return fetch_chain(s3, wallet, fresh);
}

/* S3 Express takes a CRC32C, and refuses an MD5. */
static tow_status start(struct tow_object_service *service)
{
    struct tow_s3 *s3 = tow_s3_of(service);
    const struct tow_s3_config *config = &s3->config;
    bool is_express = strcmp(config->site.service, "s3express") == 0;
    s3->site = config->site;
    service->tls = config->site.tls;
    service->signs_payload = config->signs_payload;
    service->crc = is_express ? TOW_OBJECT_CRC_CHECKED : TOW_OBJECT_CRC_UNTRIED;
    bool is_fixed = config->chain.source == TOW_AWS_KEYS && !config->chain.role_count &&
                    !config->site.has_sessions;
    tow_status status = tow_aws_signer_start();
    return status == TOW_OK
               ? tow_wallet_fill(&service->wallet, is_fixed ? NULL : fetch_own, &config->chain.keys)
               : status;
}

static tow_status check_key(struct tow_object_service *service, const char *key)
{
    if (strlen(key) <= KEY_MAX)
        return TOW_OK;
    return tow_fail(TOW_ERR_LIMIT,
                    "the key \"%.40s...\" has more than %d bytes, which is S3's limit", key,
                    KEY_MAX);
}

static void destroy(struct tow_object_service *service)
{
    struct tow_s3 *s3 = tow_s3_of(service);
    tow_s3_config_free(&s3->config);
    pthread_mutex_destroy(&s3->site_lock);
    free(s3);
}

const struct tow_object_dialect tow_s3_dialect = {
    .route = "s3",
    .store = {"S3", "tow-s3", &tow_object_reading, &tow_object_writing, tow_object_get,
              tow_s3_stat},
    .headers = {TOW_S3_MARK_HEADER, TOW_S3_STORED_CRC_HEADER, TOW_S3_CRC_HEADER,
                "x-amz-bucket-region"},
    .limits = {UINT64_C(5) << 40, "an object in S3 has at most 5 TiB", 10000},
    .uploads = {"uploads=", "InitiateMultipartUpload", "POST", "CompleteMultipartUpload",
                tow_s3_put_upload_query, tow_s3_put_parts},
    .configure = configure,
    .start = start,
    .check_key = check_key,
    .address = tow_s3_address,
    .refuse = tow_s3_refuse,
    .destroy = destroy,
};

static tow_status s3_open(struct tow_services *services, const void *settings, void **instance)
{
    struct tow_s3 *s3 = *instance = calloc(1, sizeof(*s3));
    if (!s3)
        return tow_fail_memory();
    tow_object_service_init(&s3->service, &tow_s3_dialect, services);
    tow_wallet_init(&s3->role);
    s3->role.fetch = fetch_role;
    s3->service.source = &s3->role;
    s3->service.settings = &s3->config.common;
    pthread_mutex_init(&s3->site_lock, NULL);
    return TOW_OK;
}

/* A bucket in the environment counts as the agent's, since its other objects are meant to be there.
 */
static tow_status use_bucket(void *instance, const char *bucket)
{
    struct tow_s3 *s3 = instance;
    const tow_setting settings[] = {{"bucket", bucket}, {NULL, NULL}};
    pthread_mutex_lock(&s3->service.lock);
    tow_status status = TOW_OK;
    if (!s3->service.configured)
        status = tow_object_service_read(
            &s3->service, tow_object_variable("AWS_DEFAULT_BUCKET") ? NULL : settings);
    if (status == TOW_OK && strcmp(s3->config.siting.bucket, bucket) != 0)
        status = tow_fail(TOW_ERR_INVALID,
                          "an agent has one bucket, and this one has \"%.100s\" from its settings, "
                          "an earlier URL or AWS_DEFAULT_BUCKET; use another agent for \"%.100s\"",
                          s3->config.siting.bucket, bucket);
    pthread_mutex_unlock(&s3->service.lock);
    return status;
}

static tow_status vet(const struct tow_plan *plan, tow_direction direction)
{
    return tow_object_vet(plan, direction, &tow_s3_dialect.limits);
}

const struct tow_backend tow_s3_backend = {
    .name = "s3",
    .id = TOW_S3_ID,
    .routes = {&tow_s3_route},
    .storage = {TOW_OBJECT_STORAGE, .use_bucket = use_bucket, .vet = vet},
    .open = s3_open,
    TOW_OBJECT_BACKEND,
};

const struct tow_route tow_s3_route = {
    .name = "s3",
    .summary = "objects: parallel ranged GETs and multipart PUTs",
    .backend = &tow_s3_backend,
    TOW_OBJECT_ROUTE,
};
