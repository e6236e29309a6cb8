/* The route's settings: those given, then the environment, then the AWS profile. */
#pragma once

#include "backends/s3/aws/chain.h"
#include "backends/s3/site.h"

struct tow_s3_config {
    struct tow_object_settings common;
    struct tow_aws_chain chain;
    struct tow_s3_siting siting;
    char *region;
    struct tow_s3_site site; /* in that region */
    bool signs_payload;
};

/* Reads and checks the settings, and sends nothing. On failure there is nothing to free. */
tow_status tow_s3_config_read(struct tow_s3_config *config, const tow_setting *given);

/* Frees the strings and leaves `config` zeroed. */
void tow_s3_config_free(struct tow_s3_config *config);
