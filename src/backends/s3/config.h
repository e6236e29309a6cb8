/* The route's settings: those given, then the environment, then the AWS profile. */
#pragma once

#include "backends/s3/profile.h"

struct tow_s3_config {
    struct tow_s3_keys keys; /* all NULL for anonymous requests */
    char *bucket, *region;
    char *ca_bundle, *proxy; /* may be NULL */
    char *host;              /* with the port, and the bucket if that is addressed by host */
    char *path;              /* what a URL's path has before the slash and the key */
    bool tls, signs_payload;
    uint64_t part_size;
    unsigned connections, retries;
};

/* Reads and checks the settings, and sends nothing. On failure there is nothing to free. */
tow_status tow_s3_config_read(struct tow_s3_config *config, const tow_setting *given);

/* Frees the strings and leaves `config` zeroed. */
void tow_s3_config_free(struct tow_s3_config *config);
