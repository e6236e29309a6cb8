/* Where a bucket is, and how requests to it are signed. */
#pragma once

#include "engines/objects/settings.h"

/* What decides a bucket's site, besides its region. */
struct tow_s3_siting {
    char *bucket;            /* a name, or an access point's ARN */
    struct tow_url endpoint; /* without a host for Amazon's, and then only `tls` counts */
    bool by_host;            /* the bucket goes in the host name */
    bool fips, dual_stack, accelerate, without_sessions;
};

struct tow_s3_site {
    bool tls;
    char host[544];                    /* with any port, and the bucket if it goes there */
    char path[TOW_URL_PATH_MAX + 256]; /* what a URL's path has before the slash and the key */
    char region[64], service[32];      /* as the signature names them */
    bool has_sessions;                 /* it is S3 Express, and requests are signed in a session */
};

/* Finds the site, and sends nothing. */
tow_status tow_s3_locate(const struct tow_s3_siting *siting, const char *region,
                         struct tow_s3_site *site);

/* Finds Amazon's STS for the region. */
tow_status tow_s3_locate_sts(const char *region, bool fips, struct tow_url *url);
