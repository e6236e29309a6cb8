/* The active messages beside the puts and gets.
 *
 * UCX checks no access that it carries out in software, and treats one that the hardware refuses as
 * a broken connection. So between two Towline agents an initiator opens a session, asks for a lease
 * on each region before it first touches it, and gives all its leases back, once its accesses have
 * landed, when the owner recalls them or it has been idle. Leases come with the owner's last fence
 * on that initiator, and a new fence recalls them. A NIXL agent knows none of this. */
#ifndef TOW_BACKENDS_UCX_PROTOCOL_H
#define TOW_BACKENDS_UCX_PROTOCOL_H

#include "spi/transport.h"

enum {
    TOW_UCX_AM_NIXL = 0, /* a notification: an envelope with the fields "name" and "msg" */
    TOW_UCX_AM_TOWLINE = 7,

    TOW_UCX_PROOF_SIZE = 32,
    TOW_UCX_ASK_MAX = 1024,
    TOW_UCX_SPANS_MAX = 64
};

enum tow_ucx_verb {
    /* `number` is a session to end first. The proof, the initiator's incarnation, a u32 size, its
     * name, the worker's address. */
    TOW_UCX_HELLO = 1,
    TOW_UCX_WELCOME,
    /* `number` counts the times that the leases were given back. A u64 serial for each region. */
    TOW_UCX_ASK,
    /* `number` is the fence's. A u64 for its age, and a verdict for each region. */
    TOW_UCX_GRANT,
    TOW_UCX_RECALL,
    TOW_UCX_RETURN, /* `number` as in ASK */
    /* A batch, and a `number` for the receipt. `status` counts the batches that have timed out, so
     * that one which was split and overtaken is refused. */
    TOW_UCX_NOTIFY,
    TOW_UCX_RECEIPT,
    TOW_UCX_GOODBYE,
    TOW_UCX_REFUSAL, /* of the whole session */

    /* See frames.h. `number` counts the first two from 1. A u64 count, spans, their bytes. */
    TOW_UCX_PUT, /* `status` asks for streaming stores */
    TOW_UCX_FLUSH,
    TOW_UCX_LANDED, /* all frames up to `number` have; with 0 it only shows that frames arrive */
    TOW_UCX_FETCH,  /* a count and spans, and a `number` whose low half is 0 */
    TOW_UCX_DATA,   /* `number` is the FETCH's, plus the offset of these bytes */

    /* As NOTIFY, for a batch that an earlier session may have delivered; see history.h. */
    TOW_UCX_NOTIFY_AGAIN,

    /* The target could not reach its memory. The first has the `number` of that PUT, and the second
     * stands for a DATA and all that would have followed it. */
    TOW_UCX_PUT_FAILED,
    TOW_UCX_FETCH_FAILED,
};

/* A verdict is a byte: 0, or TOW_UCX_LENT and what the region denies. */
enum {
    TOW_UCX_LENT = 0x80,
    TOW_UCX_FRAGILE = 0x40 /* as in struct tow_facts */
};

struct tow_ucx_span {
    uint64_t serial, address, length;
};

struct tow_ucx_header {
    uint32_t verb;
    int32_t status; /* of an answer that refuses, whose payload is then the cause */
    uint64_t session, number;
};

/* Fails with TOW_ERR_DENIED if the region at `address` denies the access. */
tow_status tow_ucx_check_rights(unsigned denies, bool write, uint64_t address);

/* Shows that the sender has the agent's metadata, without giving its secret away. */
void tow_ucx_prove(const struct tow_identity *identity, uint8_t *proof);

#endif
