/* Fetches the credentials of a chain, with the providers of aws-c-auth. */
#pragma once

#include "backends/s3/aws/chain.h"

/* For a wallet's fetch(). `region` is the one for which requests to STS are signed. Once an
 * optional instance has given credentials, it is no longer optional. */
tow_status tow_aws_fetch(struct tow_aws_chain *chain, const char *region,
                         const struct tow_petitioner *petitioner, struct tow_credential *fresh);
