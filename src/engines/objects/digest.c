#include "engines/objects/digest.h"

#include "engines/objects/text.h"

#include <endian.h>
#include <openssl/err.h>
#include <openssl/evp.h>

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

void tow_object_crc_text(uint32_t crc, char text[TOW_OBJECT_CRC_TEXT])
{
    uint32_t bytes = htobe32(crc);
    EVP_EncodeBlock((uint8_t *)text, (const uint8_t *)&bytes, sizeof(bytes));
}

tow_status tow_object_digest(struct tow_object_body *body, bool with_md5, bool with_sha256,
                             struct tow_object_digests *digests)
{
    EVP_MD_CTX *md5 = with_md5 ? context_for(EVP_md5()) : NULL;
    with_sha256 |= with_md5 && !md5;
    EVP_MD_CTX *sha256 = with_sha256 ? context_for(EVP_sha256()) : NULL;
    bool good = sha256 || !with_sha256;
    tow_status status = TOW_OK;
    uint32_t crc = 0;
    uint8_t bytes[16384];
    for (uint64_t at = 0, size; good && at < body->size; at += size) {
        size = tow_min(sizeof(bytes), body->size - at);
        if ((status = tow_object_body_gather(body, at, bytes, size)) != TOW_OK)
            break;
        crc = tow_crc32c(crc, bytes, size);
        good = (!sha256 || EVP_DigestUpdate(sha256, bytes, size)) &&
               (!md5 || EVP_DigestUpdate(md5, bytes, size));
        tow_poke(&body->chore->pool->client.moved_at, tow_now());
    }
    unsigned length = 0;
    *digests = (struct tow_object_digests){0};
    tow_object_crc_text(crc, digests->crc32c);
    if (good && sha256 && (good = EVP_DigestFinal_ex(sha256, bytes, &length)))
        tow_hex_text(bytes, length, digests->sha256);
    if (good && md5 && (good = EVP_DigestFinal_ex(md5, bytes, &length)))
        EVP_EncodeBlock((uint8_t *)digests->md5, bytes, (int)length);
    EVP_MD_CTX_free(sha256);
    EVP_MD_CTX_free(md5);
    return good ? status : tow_fail_memory();
}

bool tow_object_hash(const void *bytes, size_t size, char text[TOW_OBJECT_HASH_TEXT])
{
    uint8_t digest[32] = {0};
    bool done = EVP_Digest(bytes, size, digest, NULL, EVP_sha256(), NULL);
    tow_hex_text(digest, sizeof(digest), text);
    return done;
}
