#include "backends/s3/digest.h"

#include "backends/s3/text.h"
#include "base/error.h"

#include <endian.h>
#include <openssl/err.h>

/* NULL on failure. */
static EVP_MD_CTX *context_for(const EVP_MD *kind)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (context && EVP_DigestInit_ex(context, kind, NULL))
        return context;
    EVP_MD_CTX_free(context);
    ERR_clear_error();
    return NULL;
}

void tow_s3_digester_start(struct tow_s3_digester *digester, unsigned kinds)
{
    *digester = (struct tow_s3_digester){0};
    if ((kinds & TOW_S3_MD5) && !(digester->md5 = context_for(EVP_md5())))
        kinds |= TOW_S3_SHA256;
    if (kinds & TOW_S3_SHA256)
        digester->failed = !(digester->sha256 = context_for(EVP_sha256()));
}

void tow_s3_digester_add(struct tow_s3_digester *digester, const void *bytes, size_t size)
{
    digester->crc = tow_crc32c(digester->crc, bytes, size);
    digester->failed |= digester->sha256 && !EVP_DigestUpdate(digester->sha256, bytes, size);
    digester->failed |= digester->md5 && !EVP_DigestUpdate(digester->md5, bytes, size);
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
    bool done = !digester->failed;
    *digests = (struct tow_s3_digests){0};
    tow_s3_crc_text(digester->crc, digests->crc32c);
    if (done && digester->sha256 && (done = EVP_DigestFinal_ex(digester->sha256, digest, &size)))
        tow_s3_hex(digest, size, digests->sha256);
    if (done && digester->md5 && (done = EVP_DigestFinal_ex(digester->md5, digest, &size)))
        EVP_EncodeBlock((uint8_t *)digests->md5, digest, (int)size);
    EVP_MD_CTX_free(digester->sha256);
    EVP_MD_CTX_free(digester->md5);
    return done ? TOW_OK : tow_fail_memory();
}
