#include "backends/s3/sign.h"

#include "backends/s3/text.h"
#include "base/error.h"

#include <openssl/hmac.h>

enum {
    DIGEST = 32
};

bool tow_s3_hash(const void *bytes, size_t size, char text[TOW_S3_HASH_TEXT])
{
    uint8_t digest[DIGEST] = {0};
    bool done = EVP_Digest(bytes, size, digest, NULL, EVP_sha256(), NULL);
    tow_s3_hex(digest, DIGEST, text);
    return done;
}

/* Signs `statement` by a series of HMACs, in which each result is the key of the next. */
static bool derive(const struct tow_s3_config *config, const char *day, const char *statement,
                   char signature[TOW_S3_HASH_TEXT])
{
    const char *steps[] = {day, config->region, "s3", "aws4_request", statement};
    uint8_t codes[TOW_COUNT(steps)][DIGEST] = {0};
    struct tow_writer first = {0};
    tow_put_format(&first, "AWS4%s", config->keys.secret);
    bool done = !first.failed;
    for (size_t i = 0; done && i < TOW_COUNT(steps); i++)
        done = HMAC(EVP_sha256(), i ? codes[i - 1] : first.data, i ? DIGEST : (int)first.size,
                    (const uint8_t *)steps[i], strlen(steps[i]), codes[i], NULL);
    free(first.data);
    tow_s3_hex(codes[TOW_COUNT(steps) - 1], DIGEST, signature);
    return done;
}

static bool authorize(const struct tow_s3_config *config, const struct tow_s3_message *message,
                      const char *moment, const char *names, struct tow_writer *headers)
{
    char day[9], hash[TOW_S3_HASH_TEXT], signature[TOW_S3_HASH_TEXT] = "";
    tow_text_copy(day, sizeof(day), moment);
    struct tow_writer canonical = {0}, statement = {0};
    tow_put_format(&canonical, "%s\n%s\n%s\n%s\n%s\n%s", message->method, message->path,
                   message->query, tow_s3_text(headers), names, message->payload_hash);
    bool done = tow_s3_hash(canonical.data, canonical.size, hash);
    tow_put_format(&statement, "AWS4-HMAC-SHA256\n%s\n%s/%s/s3/aws4_request\n%s", moment, day,
                   config->region, hash);
    done = done && !canonical.failed && !statement.failed &&
           derive(config, day, tow_s3_text(&statement), signature);
    tow_put_format(headers,
                   "authorization:AWS4-HMAC-SHA256 Credential=%s/%s/%s/s3/aws4_request, "
                   "SignedHeaders=%s, Signature=%s\n",
                   config->keys.access, day, config->region, names, signature);
    free(canonical.data);
    free(statement.data);
    return done;
}

tow_status tow_s3_sign(const struct tow_s3_config *config, const struct tow_s3_message *message,
                       struct tow_writer *headers)
{
    char moment[32];
    struct tm parts;
    strftime(moment, sizeof(moment), "%Y%m%dT%H%M%SZ", gmtime_r(&message->time, &parts));
    const char *sorted[][2] = {
        {"content-md5", message->md5},
        {"host", config->host},
        {"range", message->range},
        {"x-amz-checksum-algorithm", message->checksum_algorithm},
        {TOW_S3_CRC_HEADER, message->crc},
        {"x-amz-content-sha256", message->payload_hash},
        {"x-amz-date", moment},
        {TOW_S3_STORED_CRC_HEADER, message->stored_crc},
        {TOW_S3_MARK_HEADER, message->mark},
        {"x-amz-security-token", config->keys.token},
    };
    struct tow_writer names = {0};
    for (size_t i = 0; i < TOW_COUNT(sorted); i++) {
        if (!sorted[i][1] || !*sorted[i][1])
            continue;
        tow_put_format(headers, "%s:%s\n", sorted[i][0], sorted[i][1]);
        tow_put_format(&names, "%s%s", names.size ? ";" : "", sorted[i][0]);
    }
    bool done =
        !config->keys.access || authorize(config, message, moment, tow_s3_text(&names), headers);
    free(names.data);
    if (names.failed || headers->failed)
        return tow_fail_memory();
    return done ? TOW_OK : tow_fail(TOW_ERR_IO, "OpenSSL cannot sign the request");
}
