#include "backends/ucx/protocol.h"

#include <openssl/hmac.h>

void tow_ucx_prove(const struct tow_identity *identity, uint8_t *proof)
{
    static const uint8_t purpose[] = "towline ucx session";
    HMAC(EVP_sha256(), identity->secret, sizeof(identity->secret), purpose, sizeof(purpose), proof,
         NULL);
}
