/* The digests by which a server checks the body of a request. */
#pragma once

#include "engines/objects/body.h"

enum {
    TOW_OBJECT_CRC_TEXT = 9,  /* in base64, terminated */
    TOW_OBJECT_HASH_TEXT = 65 /* SHA-256 in hexadecimal, terminated */
};

/* Digests as headers carry them. A digest that was not asked for is empty. */
struct tow_object_digests {
    char sha256[TOW_OBJECT_HASH_TEXT], md5[25], crc32c[TOW_OBJECT_CRC_TEXT];
};

/* Reads the body, which counts as progress, and gives its CRC32C and the digests that are asked
 * for. SHA-256 stands in where OpenSSL's policy forbids MD5. */
tow_status tow_object_digest(struct tow_object_body *body, bool with_md5, bool with_sha256,
                             struct tow_object_digests *digests);

/* Writes a CRC32C as a header carries it. */
void tow_object_crc_text(uint32_t crc, char text[TOW_OBJECT_CRC_TEXT]);

/* Gives the SHA-256 of the bytes. False if OpenSSL fails. */
bool tow_object_hash(const void *bytes, size_t size, char text[TOW_OBJECT_HASH_TEXT]);
