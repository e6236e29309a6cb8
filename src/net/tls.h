/* TLS 1.3 between holders of a pre-shared key, with an ephemeral key exchange and no certificate.
 */
#ifndef TOW_NET_TLS_H
#define TOW_NET_TLS_H

#include "net/records.h"

#define TOW_TLS_CIPHER "TLS_AES_128_GCM_SHA256"

/* Sets up OpenSSL's TLS, which reads files and so is no work for a worker. */
tow_status tow_tls_prepare(void);

/* `key` has TOW_KEY_SIZE bytes. If the other end lacks it, the stream fails with -EBADMSG before it
 * is established. */
tow_status tow_tls_open(int fd, const uint8_t *key, bool client, struct tow_records **records);

#endif
