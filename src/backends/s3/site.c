/* Amazon's endpoints come from the rules that AWS publishes for S3, run by aws-c-sdkutils. */
#include "backends/s3/site.h"

#include "backends/s3/aws/guard.h"
#include "base/error.h"

#include <aws/common/json.h>
#include <aws/s3/s3_endpoint_resolver.h>
#include <aws/sdkutils/endpoints_rule_engine.h>
#include <fnmatch.h>

struct search {
    const struct tow_s3_siting *siting;
    const char *region;
    struct tow_s3_site *site;
};

static bool is_arn(const char *bucket)
{
    return strncmp(bucket, "arn:", 4) == 0;
}

static struct aws_endpoints_request_context *make_context(struct aws_allocator *allocator,
                                                          const struct search *search)
{
    const struct tow_s3_siting *siting = search->siting;
    const struct tow_url *endpoint = &siting->endpoint;
    char url[sizeof(*endpoint) + 16] = "";
    if (*endpoint->host)
        snprintf(url, sizeof(url), "https://%s%s", endpoint->host, endpoint->path);
    const char *texts[][2] = {
        {"Bucket", siting->bucket}, {"Region", search->region}, {"Endpoint", url}};
    const struct {
        const char *name;
        bool on;
    } switches[] = {
        {"UseFIPS", siting->fips},
        {"UseDualStack", siting->dual_stack && !*url},
        {"Accelerate", siting->accelerate && !*url},
        {"ForcePathStyle", !siting->by_host && siting->bucket && !is_arn(siting->bucket)},
        {"DisableS3ExpressSessionAuth", siting->without_sessions},
    };
    struct aws_endpoints_request_context *context = aws_endpoints_request_context_new(allocator);
    for (size_t i = 0; i < TOW_COUNT(texts); i++) {
        if (texts[i][1] && *texts[i][1])
            aws_endpoints_request_context_add_string(allocator, context, tow_aws_bytes(texts[i][0]),
                                                     tow_aws_bytes(texts[i][1]));
    }
    for (size_t i = 0; i < TOW_COUNT(switches); i++)
        aws_endpoints_request_context_add_boolean(allocator, context,
                                                  tow_aws_bytes(switches[i].name), switches[i].on);
    return context;
}

static const char *text_in(const struct aws_json_value *object, const char *key)
{
    struct aws_byte_cursor text = tow_aws_bytes("");
    const struct aws_json_value *value = aws_json_value_get_from_object(object, tow_aws_bytes(key));
    if (value)
        aws_json_value_get_string(value, &text);
    return tow_aws_string(text);
}

/* Takes the first way of signing that Towline has. */
static tow_status take_signing(struct aws_allocator *allocator, struct aws_byte_cursor properties,
                               struct tow_s3_site *site)
{
    const struct aws_json_value *schemes = aws_json_value_get_from_object(
        aws_json_value_new_from_string(allocator, properties), tow_aws_bytes("authSchemes"));
    for (size_t i = 0; i < aws_json_get_array_size(schemes); i++) {
        const struct aws_json_value *scheme = aws_json_get_array_element(schemes, i);
        site->has_sessions = strcmp(text_in(scheme, "name"), "sigv4-s3express") == 0;
        if (site->has_sessions || strcmp(text_in(scheme, "name"), "sigv4") == 0) {
            tow_text_copy(site->region, sizeof(site->region), text_in(scheme, "signingRegion"));
            tow_text_copy(site->service, sizeof(site->service), text_in(scheme, "signingName"));
            return TOW_OK;
        }
    }
    return tow_fail(TOW_ERR_UNSUPPORTED, "an access point for several regions is not supported");
}

static tow_status follow_rules(struct aws_allocator *allocator, void *arg)
{
    struct search *search = arg;
    struct aws_endpoints_rule_engine *engine = aws_s3_endpoint_resolver_new(allocator);
    struct aws_endpoints_resolved_endpoint *found = NULL;
    struct aws_byte_cursor text = {0}, properties = {0};
    if (!engine ||
        aws_endpoints_rule_engine_resolve(engine, make_context(allocator, search), &found))
        return tow_fail(TOW_ERR_INVALID, "AWS's rules have no endpoint for these settings");
    if (aws_endpoints_resolved_endpoint_get_error(found, &text) == AWS_OP_SUCCESS)
        return tow_fail(TOW_ERR_INVALID, "the endpoint: " PRInSTR, AWS_BYTE_CURSOR_PRI(text));
    aws_endpoints_resolved_endpoint_get_url(found, &text);
    aws_endpoints_resolved_endpoint_get_properties(found, &properties);
    struct tow_url url;
    if (tow_url_read(tow_aws_string(text), true, &url) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "the endpoint: %s", tow_last_error());
    tow_text_copy(search->site->host, sizeof(search->site->host), url.host);
    tow_text_copy(search->site->path, sizeof(search->site->path), url.path);
    return take_signing(allocator, properties, search->site);
}

/* Another server's buckets may have names that Amazon's rules would not put in a host name. */
static tow_status use_endpoint(const struct tow_s3_siting *siting, const char *region,
                               struct tow_s3_site *site)
{
    const struct tow_url *endpoint = &siting->endpoint;
    bool by_host = siting->by_host;
    if (by_host && endpoint->numeric)
        return tow_fail(TOW_ERR_INVALID,
                        "the endpoint: use_virtual_addressing needs a host name, not %s",
                        endpoint->host);
    snprintf(site->host, sizeof(site->host), "%s%s%s", by_host ? siting->bucket : "",
             by_host ? "." : "", endpoint->host);
    snprintf(site->path, sizeof(site->path), "%s%s%s", endpoint->path, by_host ? "" : "/",
             by_host ? "" : siting->bucket);
    tow_text_copy(site->region, sizeof(site->region), region);
    tow_text_copy(site->service, sizeof(site->service), "s3");
    return TOW_OK;
}

tow_status tow_s3_locate(const struct tow_s3_siting *siting, const char *region,
                         struct tow_s3_site *site)
{
    const char *bucket = siting->bucket;
    *site = (struct tow_s3_site){.tls = siting->endpoint.tls};
    if (!tow_object_is_name(region) || strlen(region) >= sizeof(site->region))
        return tow_fail(TOW_ERR_INVALID, "region: \"%s\" is not a name such as us-east-1", region);
    if (*siting->endpoint.host && siting->fips)
        return tow_fail(TOW_ERR_INVALID,
                        "use_fips_endpoint is on, but the endpoint %s is set too; unset one",
                        siting->endpoint.host);
    bool is_special = bucket && (is_arn(bucket) || fnmatch("*--*--x-s3", bucket, 0) == 0 ||
                                 fnmatch("*--*--xa-s3", bucket, 0) == 0);
    if (*siting->endpoint.host && !is_special)
        return use_endpoint(siting, region, site);
    return tow_aws_guard(follow_rules, &(struct search){siting, region, site});
}

/* STS is in the same domain as S3. In GovCloud its usual endpoint is the one for FIPS. */
tow_status tow_s3_locate_sts(const char *region, bool fips, struct tow_url *url)
{
    struct tow_s3_site site;
    tow_status status = tow_s3_locate(&(struct tow_s3_siting){0}, region, &site);
    *url = (struct tow_url){.tls = true};
    snprintf(url->host, sizeof(url->host), "sts%s%.200s",
             fips && strncmp(region, "us-gov-", 7) != 0 ? "-fips" : "",
             site.host + strcspn(site.host, "."));
    return status;
}
