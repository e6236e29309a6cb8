/* AWS Signature Version 4. */
#pragma once

#include "backends/s3/config.h"
#include "base/codec.h"

enum {
    TOW_S3_HASH_TEXT = 65 /* SHA-256 in hexadecimal, terminated */
};

/* Metadata with a random number, which tells which upload made an object. */
#define TOW_S3_MARK_HEADER "x-amz-meta-towline-upload"

/* The CRC32C of a request's body. A server that has checked it repeats it in the reply. */
#define TOW_S3_CRC_HEADER "x-amz-checksum-crc32c"

/* Metadata with the CRC32C of a whole object. The reply to a ranged GET carries metadata, but not
 * the checksum that the server itself keeps. */
#define TOW_S3_STORED_CRC_HEADER "x-amz-meta-towline-crc32c"

struct tow_s3_message {
    const char *method;
    const char *path, *query; /* escaped, and the query sorted */
    const char *payload_hash;
    /* Values of headers. NULL or an empty value leaves the header out. */
    const char *range, *mark, *md5, *crc, *stored_crc, *checksum_algorithm;
    time_t time;
};

/* Writes the message's headers, a line each, with its signature if there are keys. */
tow_status tow_s3_sign(const struct tow_s3_config *config, const struct tow_s3_message *message,
                       struct tow_writer *headers);

/* Gives the SHA-256 of the bytes. False if OpenSSL fails. */
bool tow_s3_hash(const void *bytes, size_t size, char text[TOW_S3_HASH_TEXT]);
