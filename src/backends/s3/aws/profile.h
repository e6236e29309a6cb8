/* A profile in AWS's shared credentials and config files. */
#pragma once

#include "engines/objects/wallet.h"

/* A setting that the files lack is NULL. */
struct tow_aws_profile {
    bool found; /* either file has a section for the profile */
    struct tow_credential keys;
    char *region, *ca_bundle;

    /* Endpoints. Those for S3 and STS are the profile's general one unless they have their own. */
    char *s3_endpoint, *sts_endpoint, *ignores_endpoints;
    char *addressing, *fips, *dual_stack, *accelerate, *without_express_sessions;

    /* Credentials that are fetched. */
    char *role_arn, *role_session_name, *external_id, *duration_seconds, *mfa_serial;
    char *source_profile, *credential_source, *web_identity_token_file, *credential_process;
    char *sso; /* the profile's SSO session or start URL */
    char *instance_endpoint, *instance_endpoint_mode, *instance_without_v1, *instance_timeout;
};

/* Reads the profile `name`. A missing file is no failure, but a file that cannot be read in full
 * is. A failure leaves `profile` empty. */
tow_status tow_aws_profile_read(const char *name, struct tow_aws_profile *profile);

/* Frees the profile's strings and leaves it empty. */
void tow_aws_profile_free(struct tow_aws_profile *profile);

/* Reads a switch from the environment's `variable`, or else from `text`, the profile's value of
 * `key`. `variable` and `text` may be NULL. With neither, the switch is off. */
tow_status tow_aws_read_switch(const char *variable, const char *key, const char *text, bool *on);
