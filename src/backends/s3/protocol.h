/* S3's requests, and what its refusals mean. */
#pragma once

#include "backends/s3/config.h"
#include "engines/objects/call.h"

#define TOW_S3_MARK_HEADER "x-amz-meta-towline-upload"
#define TOW_S3_STORED_CRC_HEADER "x-amz-meta-towline-crc32c"
#define TOW_S3_CRC_HEADER "x-amz-checksum-crc32c"

enum tow_s3_listing {
    TOW_S3_LISTING_UNTRIED,
    TOW_S3_LISTING_ALLOWED,
    TOW_S3_LISTING_DENIED,
};

struct tow_s3 {
    struct tow_object_service service;
    struct tow_s3_config config;
    struct tow_wallet role; /* for S3 Express: the chain's credential, which opens sessions */

    pthread_mutex_t site_lock;
    struct tow_s3_site site; /* the config's, until the server names another region */

    _Atomic enum tow_s3_listing listing; /* once it is tried, the bucket is not missing */
    atomic_bool warned_of_listing;
};

static inline struct tow_s3 *tow_s3_of(struct tow_object_service *service)
{
    return TOW_CONTAINER(service, struct tow_s3, service);
}

/* These are members of the dialect and its uploads. */
tow_status tow_s3_address(struct tow_object_service *service, struct tow_object_call *call,
                          struct tow_writer *url, struct tow_writer *headers);
tow_status tow_s3_refuse(struct tow_object_service *service, struct tow_object_call *call);
void tow_s3_put_upload_query(struct tow_writer *out, const char *id, unsigned part);
void tow_s3_put_parts(struct tow_writer *out, const char *id,
                      const struct tow_object_receipt *receipts, unsigned count);
