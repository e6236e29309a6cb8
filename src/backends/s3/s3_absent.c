/* Stands in for this folder in a build that lacks its libraries. dependencies.cmake defines
 * TOW_ABSENCE, which says what is missing. */
#include "backends/s3/s3.h"

static tow_status refuse(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "%s", TOW_ABSENCE);
}

static tow_status configure(void *instance, const tow_setting *settings)
{
    return refuse();
}

static tow_status claim(void *instance, struct tow_region *region, const char *description,
                        void **key)
{
    return refuse();
}

static tow_status query(void *instance, const char *const *names, size_t count, tow_stat *stats)
{
    return refuse();
}

static tow_status use_bucket(void *instance, const char *bucket)
{
    return refuse();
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
                .use_bucket = use_bucket},
};

const struct tow_route tow_s3_route = {
    .name = "s3",
    .summary = "objects",
    .backend = &tow_s3_backend,
    .rank = 20,
    .available = refuse,
};
