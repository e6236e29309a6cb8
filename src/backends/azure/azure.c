#include "backends/azure/azure.h"

#include "backends/azure/protocol.h"
#include "engines/objects/service.h"
#include "engines/objects/write.h"

static tow_status configure(struct tow_object_service *service, const tow_setting *given)
{
    struct tow_azure_config config, *own = &tow_azure_of(service)->config;
    tow_status status = tow_azure_config_read(&config, given);
    if (status == TOW_OK) {
        tow_azure_config_free(own);
        *own = config;
    }
    return status;
}

static tow_status fetch(struct tow_wallet *wallet, struct tow_credential *fresh)
{
    struct tow_azure *azure = TOW_CONTAINER(wallet, struct tow_azure, service.wallet);
    return tow_azure_identity_fetch(&azure->config.identity, &wallet->petitioner, fresh);
}

static tow_status start(struct tow_object_service *service)
{
    const struct tow_azure_config *config = &tow_azure_of(service)->config;
    service->tls = config->account.tls;
    service->crc = TOW_OBJECT_CRC_LACKING;
    return tow_wallet_fill(&service->wallet, config->has_identity ? fetch : NULL, &config->fixed);
}

static tow_status head(struct tow_object_thread *thread, const char *key, tow_stat *stat)
{
    tow_status status = tow_object_head(thread, &(struct tow_object_call){.key = key}, stat);
    return status == TOW_ERR_NOT_FOUND ? TOW_OK : status;
}

static void destroy(struct tow_object_service *service)
{
    tow_azure_config_free(&tow_azure_of(service)->config);
    free(tow_azure_of(service));
}

static const struct tow_object_dialect dialect = {
    .route = "azure",
    .store = {"Azure", "tow-azure", &tow_object_reading, &tow_object_writing, tow_object_get, head},
    .headers = {TOW_AZURE_MARK_HEADER, TOW_AZURE_STORED_CRC_HEADER, .code = "x-ms-error-code"},
    .limits = {UINT64_C(50000) * 4000 * TOW_MIB, "a blob has at most 50,000 blocks of 4000 MiB",
               50000},
    .uploads = {.complete_method = "PUT",
                .query = tow_azure_put_upload_query,
                .list = tow_azure_put_blocks},
    .created = 201,
    .configure = configure,
    .start = start,
    .check_key = tow_azure_check_key,
    .address = tow_azure_address,
    .refuse = tow_azure_refuse,
    .destroy = destroy,
};

static tow_status azure_open(struct tow_services *services, const void *settings, void **instance)
{
    struct tow_azure *azure = *instance = calloc(1, sizeof(*azure));
    if (!azure)
        return tow_fail_memory();
    tow_object_service_init(&azure->service, &dialect, services);
    azure->service.settings = &azure->config.common;
    return TOW_OK;
}

/* To an agent that has no account, a name with the prefix is a key in S3 like any other. */
static bool takes_prefix(void *instance)
{
    return ((struct tow_azure *)instance)->service.configured || tow_azure_is_in_environment();
}

static tow_status vet(const struct tow_plan *plan, tow_direction direction)
{
    return tow_object_vet(plan, direction, &dialect.limits);
}

const struct tow_backend tow_azure_backend = {
    .name = "azure",
    .id = TOW_AZURE_ID,
    .routes = {&tow_azure_route},
    .storage = {TOW_OBJECT_STORAGE, .prefix = TOW_AZURE_PREFIX, .takes_prefix = takes_prefix,
                .vet = vet},
    .open = azure_open,
    TOW_OBJECT_BACKEND,
};

const struct tow_route tow_azure_route = {
    .name = "azure",
    .summary = "blobs: parallel ranged GETs and uploads in blocks",
    .backend = &tow_azure_backend,
    TOW_OBJECT_ROUTE,
};
