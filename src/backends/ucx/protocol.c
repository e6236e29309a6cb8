#include "backends/ucx/protocol.h"

#include <openssl/hmac.h>

tow_status tow_ucx_check_rights(unsigned denies, bool write, uint64_t address)
{
    if (!(denies & (write ? TOW_NO_WRITE : TOW_NO_READ)))
        return TOW_OK;
    return tow_fail(TOW_ERR_DENIED, "the peer's region at %#lx is %s", address,
                    write ? "read-only" : "not readable");
}

void tow_ucx_prove(const struct tow_identity *identity, uint8_t *proof)
{
    static const uint8_t purpose[] = "towline ucx session";
    HMAC(EVP_sha256(), identity->secret, sizeof(identity->secret), purpose, sizeof(purpose), proof,
         NULL);
}
