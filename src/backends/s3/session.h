/* The sessions of S3 Express, each of which has a credential that lasts five minutes. */
#pragma once

#include "backends/s3/site.h"
#include "engines/objects/wallet.h"

/* For a wallet's fetch(). Opens a session with the credential in `role`. */
tow_status tow_s3_open_session(const struct tow_s3_site *site, struct tow_wallet *role,
                               const struct tow_petitioner *petitioner,
                               struct tow_credential *fresh);
