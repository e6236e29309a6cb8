#include "backends/s3/digest.h"

#include "base/error.h"

#include <endian.h>
#include <openssl/err.h>

void tow_s3_digester_start(struct tow_s3_digester *digester, unsigned kinds)
{
    *digester = (struct tow_s3_digester){.kinds = kinds};
    if (!(kinds & (TOW_S3_MD5 | TOW_S3_SHA256)))
        return;
    EVP_MD_CTX *context = digester->context = EVP_MD_CTX_new();
    if (context && (kinds & TOW_S3_MD5) && !EVP_DigestInit_ex(context, EVP_md5(), NULL)) {
        ERR_clear_error();
        digester->kinds ^= TOW_S3_MD5 | TOW_S3_SHA256;
    }
    digester->failed = !context || ((digester->kinds & TOW_S3_SHA256) &&
                                    !EVP_DigestInit_ex(context, EVP_sha256(), NULL));
}

void tow_s3_digester_add(struct tow_s3_digester *digester, const void *bytes, size_t size)
{
    if (digester->kinds & TOW_S3_CRC32C)
        digester->crc = tow_crc32c(digester->crc, bytes, size);
    if (digester->context && !digester->failed)
        digester->failed = !EVP_DigestUpdate(digester->context, bytes, size);
}

void tow_s3_crc_text(uint32_t crc, char text[TOW_S3_CRC_TEXT])
{
    uint32_t bytes = htobe32(crc);
    EVP_EncodeBlock((uint8_t *)text, (const uint8_t *)&bytes, sizeof(bytes));
}

tow_status tow_s3_digester_finish(struct tow_s3_digester *digester, struct tow_s3_digests *digests)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    bool done = !digester->failed &&
                (!digester->context || EVP_DigestFinal_ex(digester->context, digest, &size));
    EVP_MD_CTX_free(digester->context);
    *digests = (struct tow_s3_digests){0};
    if (!done)
        return tow_fail_memory();
    if (digester->kinds & TOW_S3_SHA256)
        tow_s3_hex(digest, size, digests->sha256);
    if (digester->kinds & TOW_S3_MD5)
        EVP_EncodeBlock((uint8_t *)digests->md5, digest, (int)size);
    if (digester->kinds & TOW_S3_CRC32C)
        tow_s3_crc_text(digester->crc, digests->crc32c);
    return TOW_OK;
}
