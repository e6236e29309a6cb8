/* TLS 1.3 between holders of a pre-shared key, with ephemeral key exchange and no certificate. */
#pragma once

#include "net/records.h"

#define TOW_TLS_CIPHER "TLS_AES_128_GCM_SHA256"

/* Sets up OpenSSL's TLS, once for the process. That reads files, so call it before a worker needs
 * it. */
tow_status tow_tls_prepare(void);

/* Starts TLS on `fd`, which the caller goes on owning. `key` has TOW_KEY_SIZE bytes. If the other
 * end lacks that key, the stream fails with -EBADMSG before it is established. */
tow_status tow_tls_open(int fd, const uint8_t *key, bool client, struct tow_records **records);
