/* A profile in AWS's shared credentials and config files. */
#pragma once

#include "towline/types.h"

struct tow_s3_keys {
    char *access, *secret, *token;
};

/* A setting that the files lack is NULL. */
struct tow_s3_profile {
    bool found; /* either file has a section for the profile */
    struct tow_s3_keys keys;
    char *region, *endpoint, *ca_bundle, *addressing;
    const char *indirect; /* names a setting, such as role_arn, that fetches keys from elsewhere */
};

/* Reads the profile `name`. A missing file is no failure, but a file that cannot be read in full
 * is. A failure leaves `profile` empty. */
tow_status tow_s3_profile_read(const char *name, struct tow_s3_profile *profile);

/* Frees the profile's strings and leaves it empty. */
void tow_s3_profile_free(struct tow_s3_profile *profile);

/* Frees the keys and the token, and sets them to NULL. */
void tow_s3_keys_free(struct tow_s3_keys *keys);
