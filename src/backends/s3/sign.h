/* AWS Signature Version 4. */
#ifndef TOW_BACKENDS_S3_SIGN_H
#define TOW_BACKENDS_S3_SIGN_H

#include "backends/s3/config.h"
#include "base/codec.h"

#include <time.h>

enum {
    TOW_S3_HASH_TEXT = 65 /* SHA-256 in hexadecimal, terminated */
};

#define TOW_S3_MARK_HEADER "x-amz-meta-towline-upload"

struct tow_s3_message {
    const char *method;
    const char *path, *query; /* escaped, and the query sorted */
    const char *payload_hash;
    const char *range, *mark; /* values of headers; NULL leaves one out */
    time_t time;
};

/* Writes the message's headers, a line each, with its signature if there are keys. */
tow_status tow_s3_sign(const struct tow_s3_config *config, const struct tow_s3_message *message,
                       struct tow_writer *headers);

void tow_s3_hex(const uint8_t *bytes, size_t size, char *text);
bool tow_s3_hash(const void *bytes, size_t size, char text[TOW_S3_HASH_TEXT]);

#endif
