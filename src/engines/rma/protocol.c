#include "engines/rma/protocol.h"

#include "schedule/preamble.h"

#include <openssl/hmac.h>

void tow_rma_spans_list(struct tow_rma_spans *spans, const struct tow_piece *pieces, size_t count)
{
    spans->count = count;
    for (size_t i = 0; i < count; i++)
        spans->at[i] =
            (struct tow_rma_span){pieces[i].region->serial, pieces[i].remote, pieces[i].length};
}

tow_status tow_rma_spans_read(struct tow_rma_spans *spans, struct tow_reader *in)
{
    spans->count = tow_get_u64(in);
    if (spans->count > TOW_RMA_SPANS_MAX || in->size < spans->count * sizeof(*spans->at))
        return tow_fail(TOW_ERR_BAD_DATA, "a frame is malformed");
    tow_get(in, spans->at, spans->count * sizeof(*spans->at));
    return TOW_OK;
}

tow_status tow_rma_check_rights(unsigned denies, bool write, uint64_t address)
{
    if (!(denies & (write ? TOW_NO_WRITE : TOW_NO_READ)))
        return TOW_OK;
    return tow_fail(TOW_ERR_DENIED, "the peer's region at %#lx is %s", address,
                    write ? "read-only" : "not readable");
}

bool tow_rma_is_errand(const void *batch, size_t size)
{
    struct tow_reader in = tow_reader_of(batch, size), dismissals;
    return tow_preamble_take(&in, &(struct tow_preamble){0}, &dismissals) && tow_reader_done(&in);
}

void tow_rma_prove(const uint8_t *secret, uint8_t *proof)
{
    static const uint8_t purpose[] = "towline ucx session";
    HMAC(EVP_sha256(), secret, TOW_SECRET_SIZE, purpose, sizeof(purpose), proof, NULL);
}

void tow_rma_keep_refusal(struct tow_fault *fault, const struct tow_rma_header *header,
                          struct tow_reader cause)
{
    bool known = header->status < 0 && header->status >= TOW_ERR_CLOSED;
    tow_fault_keep(fault,
                   tow_fail(known ? (tow_status)header->status : TOW_ERR_BAD_DATA,
                            "the peer refused: %.*s", (int)tow_min(cause.size, 256), cause.data));
}
