/* A profile in AWS's shared credentials and config files. */
#ifndef TOW_BACKENDS_S3_PROFILE_H
#define TOW_BACKENDS_S3_PROFILE_H

#include "towline/types.h"

struct tow_s3_keys {
    char *access, *secret, *token;
};

/* What the files lack is NULL. */
struct tow_s3_profile {
    bool found;
    struct tow_s3_keys keys;
    char *region, *endpoint, *ca_bundle, *addressing;
    const char *indirect; /* a setting that gets keys in a way that is not supported */
};

/* A missing file is no failure, but one that cannot be read in full is. That leaves `profile`
 * empty. */
tow_status tow_s3_profile_read(const char *name, struct tow_s3_profile *profile);
void tow_s3_profile_free(struct tow_s3_profile *profile);

void tow_s3_keys_free(struct tow_s3_keys *keys);

#endif
