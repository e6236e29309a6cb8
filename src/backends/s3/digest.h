/* The digests by which a server checks the body of a request. */
#ifndef TOW_BACKENDS_S3_DIGEST_H
#define TOW_BACKENDS_S3_DIGEST_H

#include "backends/s3/sign.h"

#include <openssl/evp.h>

enum {
    TOW_S3_SHA256 = 1,
    TOW_S3_MD5 = 2,
    TOW_S3_CRC_TEXT = 9 /* in base64, terminated */
};

/* Digests as headers carry them. A digest that was not asked for is empty. */
struct tow_s3_digests {
    char sha256[TOW_S3_HASH_TEXT], md5[25], crc32c[TOW_S3_CRC_TEXT];
};

struct tow_s3_digester {
    EVP_MD_CTX *sha256, *md5; /* NULL if not wanted */
    uint32_t crc;
    bool failed;
};

/* Starts a CRC32C and the digests in `kinds`. SHA-256 stands in where OpenSSL's policy forbids MD5.
 * tow_s3_digester_finish() must follow. */
void tow_s3_digester_start(struct tow_s3_digester *digester, unsigned kinds);

/* Adds the next bytes of the body. */
void tow_s3_digester_add(struct tow_s3_digester *digester, const void *bytes, size_t size);

/* Gives the digests and frees the digester. It reports any failure since the start. */
tow_status tow_s3_digester_finish(struct tow_s3_digester *digester, struct tow_s3_digests *digests);

/* Writes a CRC32C as a header carries it. */
void tow_s3_crc_text(uint32_t crc, char text[TOW_S3_CRC_TEXT]);

#endif
