/* The digests by which a server checks the body of a request. */
#pragma once

#include "backends/s3/sign.h"
#include "engines/objects/body.h"

enum {
    TOW_S3_CRC_TEXT = 9 /* in base64, terminated */
};

/* Digests as headers carry them. A digest that was not asked for is empty. */
struct tow_s3_digests {
    char sha256[TOW_S3_HASH_TEXT], md5[25], crc32c[TOW_S3_CRC_TEXT];
};

/* Reads the body, which counts as progress, and gives its CRC32C and the digests that are asked
 * for. SHA-256 stands in where OpenSSL's policy forbids MD5. */
tow_status tow_s3_digest(struct tow_object_body *body, bool with_md5, bool with_sha256,
                         struct tow_s3_digests *digests);

/* Writes a CRC32C as a header carries it. */
void tow_s3_crc_text(uint32_t crc, char text[TOW_S3_CRC_TEXT]);
