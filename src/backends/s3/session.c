#include "backends/s3/session.h"

#include "backends/s3/aws/sign.h"
#include "base/parse.h"
#include "engines/objects/digest.h"
#include "engines/objects/text.h"
#include "net/gate.h"

#include <aws/common/byte_buf.h>
#include <aws/common/date_time.h>
#include <unistd.h>

struct answer {
    char code[64], id[256], secret[256], token[8192], expiration[64];
};

static tow_status await_pass(struct tow_wallet *role, const struct tow_petitioner *petitioner,
                             struct tow_pass **pass)
{
    tow_status status;
    while ((status = tow_wallet_take(role, pass)) == TOW_PENDING && !petitioner->stopping)
        usleep(2000);
    return status == TOW_PENDING ? tow_petition_fail_stopped() : status;
}

static tow_status sign(const struct tow_s3_site *site, const char *target,
                       const struct tow_pass *pass, struct tow_writer *headers)
{
    char hash[TOW_OBJECT_HASH_TEXT];
    const struct tow_aws_header host = {"host", site->host};
    struct tow_aws_request request = {"GET", target, &host, 1, hash, site->region, site->service};
    tow_status status = !tow_gate_enter() ? tow_petition_fail_stopped()
                        : !tow_object_hash("", 0, hash)
                            ? tow_fail_memory()
                            : tow_aws_sign(&request, &pass->credential, headers);
    tow_gate_leave();
    return status;
}

static tow_status read_answer(const struct tow_petition *petition, struct answer *answer,
                              struct tow_credential *fresh)
{
    const struct tow_xml_field fields[] = {
        {"Code", answer->code, sizeof(answer->code)},
        {"AccessKeyId", answer->id, sizeof(answer->id)},
        {"SecretAccessKey", answer->secret, sizeof(answer->secret)},
        {"SessionToken", answer->token, sizeof(answer->token)},
        {"Expiration", answer->expiration, sizeof(answer->expiration)},
    };
    tow_xml_pick(petition->reply.data, petition->reply.size, fields, TOW_COUNT(fields));
    if (petition->status != 200) {
        tow_status status = tow_petition_fail_refused(petition, answer->code);
        return petition->status == 404 ? TOW_ERR_INVALID : status;
    }
    struct aws_date_time date;
    struct aws_byte_cursor expiration = aws_byte_cursor_from_c_str(answer->expiration);
    if (!*answer->id || !*answer->secret || !*answer->token || !expiration.len ||
        aws_date_time_init_from_str_cursor(&date, &expiration, AWS_DATE_FORMAT_ISO_8601))
        return tow_fail(TOW_ERR_IO, "its answer holds no credentials");
    fresh->expires = date.timestamp;
    return tow_credential_make(fresh, answer->id, answer->secret, answer->token);
}

tow_status tow_s3_open_session(const struct tow_s3_site *site, struct tow_wallet *role,
                               const struct tow_petitioner *petitioner,
                               struct tow_credential *fresh)
{
    struct tow_pass *pass = NULL;
    tow_status status = await_pass(role, petitioner, &pass);
    if (status != TOW_OK)
        return status;
    char target[sizeof(site->path) + 16], url[sizeof(site->host) + sizeof(target) + 8];
    snprintf(target, sizeof(target), "%s?session=", *site->path ? site->path : "/");
    snprintf(url, sizeof(url), "http%s://%s%s", site->tls ? "s" : "", site->host, target);
    struct tow_writer headers = {0};
    status = sign(site, target, pass, &headers);
    struct tow_petition petition = {"GET", url, tow_text_of(&headers)};
    struct answer answer = {0};
    if (status == TOW_OK)
        status = tow_petition_ask(petitioner, &petition);
    if (status == TOW_OK)
        status = read_answer(&petition, &answer, fresh);
    if (status == TOW_ERR_DENIED && tow_word_in(answer.code, "ExpiredToken InvalidToken") &&
        tow_wallet_drop(role, pass, TOW_WALLET_AGE_MS))
        status = TOW_ERR_IO;
    if (status != TOW_OK)
        tow_set_error("S3 Express opens no session%s: %s",
                      pass->credential.id ? "" : " (no credentials were found)", tow_last_error());
    tow_pass_put(&pass);
    free(headers.data);
    free(petition.reply.data);
    return status;
}
