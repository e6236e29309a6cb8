/* AWS Signature Version 4, by aws-c-auth. */
#pragma once

#include "engines/objects/wallet.h"

struct tow_aws_header {
    const char *name, *value; /* NULL or an empty value leaves the header out */
};

struct tow_aws_request {
    const char *method;
    const char *target; /* the path and any query, escaped */
    const struct tow_aws_header *headers;
    size_t header_count;
    const char *payload_hash;
    const char *region, *service;
    bool in_session; /* the credential is that of an S3 Express session */
};

/* Readies the signer. Call it before the first signature; repeats do nothing. */
tow_status tow_aws_signer_start(void);

/* Inside the gate. Writes a "name:value" line for each header, with those of the signature unless
 * the credential is empty. */
tow_status tow_aws_sign(const struct tow_aws_request *request,
                        const struct tow_credential *credential, struct tow_writer *lines);

struct aws_http_message;

/* Writes the headers of one of AWS's messages likewise. */
void tow_aws_put_headers(const struct aws_http_message *message, struct tow_writer *lines);
