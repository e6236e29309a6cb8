#include "backends/s3/aws/sign.h"

#include "backends/s3/aws/guard.h"
#include "base/os.h"

#include <aws/auth/credentials.h>
#include <aws/auth/private/aws_signing.h>
#include <aws/auth/signable.h>
#include <aws/auth/signing.h>
#include <aws/auth/signing_result.h>
#include <aws/cal/hash.h>
#include <aws/cal/hmac.h>
#include <aws/http/request_response.h>
#include <openssl/hmac.h>

struct signing {
    const struct tow_aws_request *request;
    const struct tow_credential *credential;
    struct tow_writer *lines;
    struct aws_allocator *allocator;
    struct aws_http_message *message;
    bool done;
};

/* aws-c-auth hashes through these functions of aws-c-cal, which here are OpenSSL's. */

static int keep_digest(bool done, const uint8_t *digest, struct aws_byte_buf *output)
{
    return done && aws_byte_buf_write(output, digest, AWS_SHA256_LEN)
               ? AWS_OP_SUCCESS
               : aws_raise_error(AWS_ERROR_UNKNOWN);
}

int aws_sha256_compute(struct aws_allocator *allocator, const struct aws_byte_cursor *input,
                       struct aws_byte_buf *output, size_t truncate_to)
{
    uint8_t digest[AWS_SHA256_LEN];
    return keep_digest(EVP_Digest(input->ptr, input->len, digest, NULL, EVP_sha256(), NULL), digest,
                       output);
}

int aws_sha256_hmac_compute(struct aws_allocator *allocator, const struct aws_byte_cursor *secret,
                            const struct aws_byte_cursor *to_hmac, struct aws_byte_buf *output,
                            size_t truncate_to)
{
    uint8_t digest[AWS_SHA256_LEN];
    return keep_digest(
        HMAC(EVP_sha256(), secret->ptr, (int)secret->len, to_hmac->ptr, to_hmac->len, digest, NULL),
        digest, output);
}

/* Only short bodies come this way. They are collected first, so that the guard owns all there is.
 */
struct aws_hash *aws_sha256_new(struct aws_allocator *allocator)
{
    struct aws_hash *hash = aws_mem_calloc(allocator, 1, sizeof(*hash));
    hash->impl = aws_mem_calloc(allocator, 1, sizeof(struct aws_byte_buf));
    aws_byte_buf_init(hash->impl, allocator, 1024);
    return hash;
}

int aws_hash_update(struct aws_hash *hash, const struct aws_byte_cursor *to_hash)
{
    return aws_byte_buf_append_dynamic(hash->impl, to_hash);
}

int aws_hash_finalize(struct aws_hash *hash, struct aws_byte_buf *output, size_t truncate_to)
{
    struct aws_byte_cursor all = aws_byte_cursor_from_buf(hash->impl);
    return aws_sha256_compute(NULL, &all, output, truncate_to);
}

void aws_hash_destroy(struct aws_hash *hash)
{
}

/* The tables last as long as the process, so they are not the guard's to free. */
static tow_status make_tables(struct aws_allocator *allocator, void *unused)
{
    return aws_signing_init_signing_tables(aws_default_allocator()) ? tow_fail_memory() : TOW_OK;
}

TOW_FORK_LOCK(tables, 102)

tow_status tow_aws_signer_start(void)
{
    static bool started;
    lock_tables();
    tow_status status = started ? TOW_OK : tow_aws_guard(make_tables, NULL);
    started = status == TOW_OK;
    unlock_tables();
    return status == TOW_OK ? TOW_OK : tow_fail_memory();
}

void tow_aws_put_headers(const struct aws_http_message *message, struct tow_writer *lines)
{
    struct aws_http_header header;
    for (size_t i = 0; aws_http_message_get_header(message, &header, i) == AWS_OP_SUCCESS; i++)
        tow_put_format(lines, PRInSTR ":" PRInSTR "\n", AWS_BYTE_CURSOR_PRI(header.name),
                       AWS_BYTE_CURSOR_PRI(header.value));
}

static void on_signed(struct aws_signing_result *result, int error, void *arg)
{
    struct signing *signing = arg;
    signing->done = !error && aws_apply_signing_result_to_http_request(
                                  signing->message, signing->allocator, result) == AWS_OP_SUCCESS;
}

/* With a credential at hand, the signer calls back before it returns. */
static void add_signature(struct signing *signing)
{
    const struct tow_aws_request *request = signing->request;
    const struct tow_credential *credential = signing->credential;
    struct aws_signing_config_aws config = {
        .config_type = AWS_SIGNING_CONFIG_AWS,
        .algorithm =
            request->in_session ? AWS_SIGNING_ALGORITHM_V4_S3EXPRESS : AWS_SIGNING_ALGORITHM_V4,
        .signature_type = AWS_ST_HTTP_REQUEST_HEADERS,
        .region = tow_aws_bytes(request->region),
        .service = tow_aws_bytes(request->service),
        .signed_body_value = tow_aws_bytes(request->payload_hash),
        .signed_body_header = AWS_SBHT_X_AMZ_CONTENT_SHA256,
        .credentials = aws_credentials_new(signing->allocator, tow_aws_bytes(credential->id),
                                           tow_aws_bytes(credential->secret),
                                           tow_aws_bytes(credential->token), UINT64_MAX)};
    aws_date_time_init_now(&config.date);
    aws_sign_request_aws(signing->allocator,
                         aws_signable_new_http_request(signing->allocator, signing->message),
                         (struct aws_signing_config_base *)&config, on_signed, signing);
}

static bool add_header(struct aws_http_message *message, struct tow_aws_header header)
{
    return !header.value || !*header.value ||
           aws_http_message_add_header(
               message, (struct aws_http_header){tow_aws_bytes(header.name),
                                                 tow_aws_bytes(header.value)}) == AWS_OP_SUCCESS;
}

static tow_status sign(struct aws_allocator *allocator, void *arg)
{
    struct signing *signing = arg;
    const struct tow_aws_request *request = signing->request;
    struct aws_http_message *message = signing->message = aws_http_message_new_request(allocator);
    signing->allocator = allocator;
    bool made = !aws_http_message_set_request_method(message, tow_aws_bytes(request->method)) &&
                !aws_http_message_set_request_path(message, tow_aws_bytes(request->target));
    for (size_t i = 0; made && i < request->header_count; i++)
        made = add_header(message, request->headers[i]);
    if (made && signing->credential->id)
        add_signature(signing);
    else if (made)
        signing->done = add_header(
            message, (struct tow_aws_header){"x-amz-content-sha256", request->payload_hash});
    if (!signing->done)
        return tow_fail(TOW_ERR_IO, "the request cannot be signed");
    tow_aws_put_headers(message, signing->lines);
    return signing->lines->failed ? tow_fail_memory() : TOW_OK;
}

tow_status tow_aws_sign(const struct tow_aws_request *request,
                        const struct tow_credential *credential, struct tow_writer *lines)
{
    return tow_aws_guard(sign, &(struct signing){request, credential, lines});
}
