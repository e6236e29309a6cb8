#include "backends/s3/protocol.h"

#include "backends/s3/aws/sign.h"
#include "base/log.h"
#include "base/parse.h"

enum {
    ANONYMOUS_AGE_MS = 10000 /* after which a refusal makes it look for credentials again */
};

static struct tow_s3_site current_site(struct tow_s3 *s3)
{
    pthread_mutex_lock(&s3->site_lock);
    struct tow_s3_site site = s3->site;
    pthread_mutex_unlock(&s3->site_lock);
    return site;
}

tow_status tow_s3_address(struct tow_object_service *service, struct tow_object_call *call,
                          struct tow_writer *url, struct tow_writer *headers)
{
    struct tow_s3_site site = current_site(tow_s3_of(service));
    const struct tow_object_digests *digests = &call->digests;
    snprintf(call->origin, sizeof(call->origin), "http%s://%s", site.tls ? "s" : "", site.host);
    tow_text_copy(call->region, sizeof(call->region), site.region);
    tow_put_format(url, "%s%s%s", call->origin, site.path, call->key || !*site.path ? "/" : "");
    tow_put_escaped(url, call->key ? call->key : "", true);
    tow_put_format(url, "%s%s", call->query ? "?" : "", call->query ? call->query : "");
    if (url->failed)
        return tow_fail_memory();
    const struct tow_aws_header own[] = {
        {"host", site.host},
        {"range", call->wanted},
        {"content-md5", digests->md5},
        {"x-amz-checksum-algorithm", call->offers_crc && !call->body ? "CRC32C" : NULL},
        {TOW_S3_CRC_HEADER, call->offers_crc ? digests->crc32c : NULL},
        {TOW_S3_STORED_CRC_HEADER, call->query ? NULL : digests->crc32c},
        {TOW_S3_MARK_HEADER, call->mark},
    };
    struct tow_aws_request request = {.method = call->method,
                                      .target = tow_text_of(url) + strlen(call->origin),
                                      .headers = own,
                                      .header_count = TOW_COUNT(own),
                                      .payload_hash =
                                          *digests->sha256 ? digests->sha256 : "UNSIGNED-PAYLOAD",
                                      .region = site.region,
                                      .service = site.service,
                                      .in_session = site.has_sessions};
    return tow_aws_sign(&request, &call->pass->credential, headers);
}

/* Only the region's name comes from the reply. The address follows from the settings, so a server
 * cannot lead the data elsewhere. */
static tow_status follow_region(struct tow_s3 *s3, struct tow_object_call *call)
{
    const char *bucket = s3->config.siting.bucket, *region = call->reply.region;
    struct tow_s3_site site;
    pthread_mutex_lock(&s3->site_lock);
    bool moves = strcmp(s3->site.region, region) != 0 && !s3->site.has_sessions &&
                 tow_s3_locate(&s3->config.siting, region, &site) == TOW_OK;
    if (moves)
        s3->site = site;
    call->mended = strcmp(s3->site.region, region) == 0;
    pthread_mutex_unlock(&s3->site_lock);
    if (moves)
        tow_log(TOW_LOG_INFO, "bucket \"%s\" is in region %s, so requests go there", bucket,
                region);
    call->general = true;
    return tow_fail(TOW_ERR_INVALID, "bucket \"%s\" is in region %s, not %s", bucket, region,
                    call->region);
}

/* Amazon refuses a missing key to those who may not list the bucket. To a role of the bucket's own
 * organisation it says which right is lacking. */
static bool is_refused_as_missing(const struct tow_object_call *call)
{
    return call->reply.status == 403 && call->key && strstr(call->reply.message, "s3:ListBucket");
}

static tow_status fail_denied(struct tow_object_service *service, struct tow_object_call *call,
                              bool bad_keys)
{
    bool reads = call->key && tow_object_call_is(call, "GET");
    if (call->anonymous || bad_keys)
        call->mended = tow_wallet_drop(&service->wallet, call->pass,
                                       call->anonymous ? ANONYMOUS_AGE_MS : TOW_WALLET_AGE_MS);
    return tow_object_call_fail(
        call, TOW_ERR_DENIED,
        call->anonymous      ? " (no credentials were found)"
        : !*call->reply.code ? " (the credentials are wrong or lack the right)"
        : reads && !bad_keys && !strstr(call->reply.message, "not authorized to perform")
            ? " (without the right to list the bucket, a missing object gets this answer too)"
            : "");
}

tow_status tow_s3_refuse(struct tow_object_service *service, struct tow_object_call *call)
{
    struct tow_s3 *s3 = tow_s3_of(service);
    const struct tow_object_reply *reply = &call->reply;
    const char *code = reply->code, *bucket = s3->config.siting.bucket;
    unsigned http = reply->status;
    bool no_bucket = tow_word_in(code, "NoSuchBucket") || (http == 404 && !call->key);
    bool bad_keys = tow_word_in(code, "SignatureDoesNotMatch InvalidAccessKeyId ExpiredToken "
                                      "InvalidToken InvalidTokenId TokenRefreshRequired "
                                      "RequestTimeTooSkewed");
    bool looks = tow_object_call_is(call, "GET") || tow_object_call_is(call, "HEAD");
    call->general = no_bucket || bad_keys;
    call->throttled |= tow_word_in(code, "SlowDown");
    call->passing |= tow_word_in(code, "InternalError SlowDown ServiceUnavailable RequestTimeout "
                                       "OperationAborted BadDigest XAmzContentSHA256Mismatch "
                                       "XAmzContentChecksumMismatch");
    if (no_bucket)
        return tow_fail(TOW_ERR_INVALID, "there is no bucket \"%s\" at %s", bucket, call->origin);
    if (*reply->region && strcmp(reply->region, call->region) != 0 &&
        (http / 100 == 3 || http == 400))
        return follow_region(s3, call);
    if (looks && (http == 404 || is_refused_as_missing(call)))
        return tow_fail(TOW_ERR_NOT_FOUND, "it is not in bucket \"%s\"%s", bucket,
                        http == 403 || tow_word_in(code, "NoSuchKey") ? " (NoSuchKey)" : "");
    if (bad_keys || http == 401 || http == 403)
        return fail_denied(service, call, bad_keys);
    return tow_object_call_fail(call, TOW_ERR_IO, "");
}

void tow_s3_put_upload_query(struct tow_writer *out, const char *id, unsigned part)
{
    if (part)
        tow_put_format(out, "partNumber=%u&", part);
    tow_put_format(out, "uploadId=%s", id);
}

/* Writes an XML element, unless `text` is empty. */
static void put_element(struct tow_writer *out, const char *name, const char *text)
{
    if (!*text)
        return;
    tow_put_format(out, "<%s>", name);
    for (; *text; text++)
        tow_put_format(out, strchr("<>&", *text) ? "&#%d;" : "%c", *text);
    tow_put_format(out, "</%s>", name);
}

void tow_s3_put_parts(struct tow_writer *out, const char *id,
                      const struct tow_object_receipt *receipts, unsigned count)
{
    tow_put_format(out, "<CompleteMultipartUpload>");
    for (unsigned part = 0; part < count; part++) {
        tow_put_format(out, "<Part><PartNumber>%u</PartNumber>", part + 1);
        put_element(out, "ETag", receipts[part].etag);
        put_element(out, "ChecksumCRC32C", receipts[part].crc);
        tow_put_format(out, "</Part>");
    }
    tow_put_format(out, "</CompleteMultipartUpload>");
}
