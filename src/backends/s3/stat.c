#include "backends/s3/stat.h"

#include "backends/s3/protocol.h"
#include "base/log.h"

/* Makes a HEAD of the bucket, once for each agent. That fails if the bucket is missing, and shows
 * whether it may be listed. Credentials may well be good for objects only, so a refusal is no
 * failure. */
static tow_status check_bucket(struct tow_object_thread *thread, struct tow_s3 *s3)
{
    if (s3->listing != TOW_S3_LISTING_UNTRIED)
        return TOW_OK;
    struct tow_object_call call = {.method = "HEAD"};
    tow_status status = tow_object_call(thread, &call);
    if (status != TOW_OK && call.reply.status != 403)
        return status;
    s3->listing = status == TOW_OK ? TOW_S3_LISTING_ALLOWED : TOW_S3_LISTING_DENIED;
    return TOW_OK;
}

/* A refusal of good credentials, with no reason given, is what a missing key looks like to those
 * who may not list the bucket. */
static tow_status judge_denial(struct tow_object_thread *thread, struct tow_s3 *s3,
                               const struct tow_object_call *call)
{
    if (call->anonymous || strcmp(call->reply.code, "AccessDenied") != 0 ||
        strstr(call->reply.message, "not authorized to perform"))
        return TOW_ERR_DENIED;
    struct tow_fault denial = tow_fault_of(TOW_ERR_DENIED);
    tow_status status = check_bucket(thread, s3);
    if (status != TOW_OK)
        return status;
    if (s3->listing == TOW_S3_LISTING_ALLOWED)
        return tow_fault_raise(&denial);
    if (!atomic_exchange(&s3->warned_of_listing, true))
        tow_log(TOW_LOG_WARN,
                "these credentials may not list bucket \"%s\", so a query cannot tell an object "
                "that they may not read from a missing one, and reports both as missing",
                s3->config.siting.bucket);
    return TOW_OK;
}

/* A refused HEAD has no body to give the reason. A GET of one byte has, and it also mends an
 * expired credential or a wrong region. */
tow_status tow_s3_stat(struct tow_object_thread *thread, const char *key, tow_stat *stat)
{
    struct tow_s3 *s3 = tow_s3_of(tow_object_service_of(thread->pool));
    struct tow_object_call call = {.key = key};
    tow_status status = tow_object_head(thread, &call, stat);
    if (call.reply.status == 400 || call.reply.status == 403) {
        call = (struct tow_object_call){.method = "GET", .key = key, .peeks = true};
        status = tow_object_call(thread, &call);
        if (status == TOW_ERR_DENIED)
            return judge_denial(thread, s3, &call);
        if (status == TOW_OK || call.reply.status == 416) /* which an empty object gets */
            status = tow_object_head(thread, &call, stat);
    }
    /* A HEAD's 404 does not say whether the object or the bucket is missing. */
    return status == TOW_ERR_NOT_FOUND ? check_bucket(thread, s3) : status;
}
