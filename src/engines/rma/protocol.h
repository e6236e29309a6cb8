/* The messages that Towline agents exchange beside an RDMA library's puts and gets.
 *
 * A library may not check an access that it carries out in software, and treats an access that the
 * hardware refuses as a broken connection. So the initiator, which starts transfers, opens a
 * session with the target, which owns the memory. It asks for a lease on each region before it
 * first touches the region. When the target recalls the leases, or the session has been idle, the
 * initiator waits for its accesses to land and gives all its leases back. Leases come with the
 * target's last fence on that initiator, and a new fence recalls them. A NIXL agent knows none of
 * this.
 *
 * A target that lists NICs in its metadata also serves stripers (schedule/striper.h). Only such a
 * target is sent TOW_RMA_STRIPED, preambles, or messages about another link's session. */
#pragma once

#include "lists/plan.h"
#include "spi/services.h"

enum {
    /* A peer of revision 0 knows no verb after DATA, one of revision 1 none after FETCH_FAILED,
     * and one of revision 2 none after ABANDONED. */
    TOW_RMA_REVISION = 3,
    TOW_RMA_STAGES_MAX = 8, /* that one session may have borrowed */
    TOW_RMA_PROOF_SIZE = 32,
    TOW_RMA_ASK_MAX = 1024, /* regions in one ASK */
    TOW_RMA_SPANS_MAX = 64  /* spans in one PUT or FETCH */
};

/* A bit in the `status` of a HELLO: a struct tow_rma_origin comes before the address. */
#define TOW_RMA_STRIPED (1 << 16)

/* Which link of which striper a session serves. */
struct tow_rma_origin {
    uint64_t striper, link;
    uint64_t generation; /* how often the link had been cut when the session began */
};

enum tow_rma_verb {
    /* Opens a session. `number` is an earlier session to end first, or 0. `status` is the revision,
     * plus 256 times the generation (see spi/op.h). The payload is the proof, the initiator's
     * incarnation, the size of its name as a u32, its name, and its address. */
    TOW_RMA_HELLO = 1,
    TOW_RMA_WELCOME, /* `number` is the revision */
    /* Asks for leases. `number` counts the times that the initiator has given its leases back. The
     * payload is a u64 serial for each region. */
    TOW_RMA_ASK,
    /* Answers an ASK. `number` is that of the last fence. The payload is the fence's age as a u64,
     * and a verdict for each region. A worker that keeps to one NIC adds that NIC's key for each
     * region: a u32 size, which may be 0, and the bytes. */
    TOW_RMA_GRANT,
    TOW_RMA_RECALL, /* tells the initiator to give all its leases back */
    TOW_RMA_RETURN, /* gives them back; `number` is as in ASK */
    /* A batch of notifications, with a `number` that the RECEIPT repeats. `status` counts the
     * batches that have timed out, so the target can refuse one that was split and overtaken. */
    TOW_RMA_NOTIFY,
    TOW_RMA_RECEIPT,
    TOW_RMA_GOODBYE, /* the initiator ends the session */
    TOW_RMA_REFUSAL, /* the target refuses the whole session */

    /* The next five are frames: messages that move host memory where hardware does not. A session
     * counts its PUTs and FLUSHes together, from 1, in `number`.
     *
     * A PUT holds a u64 count, the spans and their bytes. `status` asks for streaming stores. */
    TOW_RMA_PUT,
    TOW_RMA_FLUSH,  /* asks for a LANDED */
    TOW_RMA_LANDED, /* all up to `number` have landed; 0 only shows that frames are arriving */
    TOW_RMA_FETCH,  /* a u64 count and the spans to read; the low half of `number` is 0 */
    TOW_RMA_DATA,   /* `number` is the FETCH's, plus the offset of these bytes */

    /* As NOTIFY, for a batch that an earlier session may have delivered; see history.h. */
    TOW_RMA_NOTIFY_AGAIN,
    /* The target could not write its memory for the PUT with this `number`. */
    TOW_RMA_PUT_FAILED,
    /* The target could not read its memory. It replaces a DATA and the rest of that FETCH. */
    TOW_RMA_FETCH_FAILED,

    /* The rest move GPU memory that the target's NIC cannot reach. The target lends a stage, and
     * the initiator puts or gets its bytes. `number` tells a session's stages apart, and is below
     * TOW_RMA_STAGES_MAX.
     *
     * Asks for a stage that stands for some spans, which are listed as in a FETCH. If `status` is
     * 0, the target fills the stage from them. If it is 1, the initiator is going to fill it. */
    TOW_RMA_STAGE,
    TOW_RMA_STAGED,  /* the payload is the stage's address as a u64, and its key */
    TOW_RMA_UNSTAGE, /* gives the stage back */
    TOW_RMA_STORE,   /* lists the spans again, for the target to copy the stage there */
    TOW_RMA_STORED,  /* that copy has ended, and the target has taken its stage back */

    /* The initiator has closed the session's connection, and says so on another link. */
    TOW_RMA_ABANDONED,

    /* For the target's metrics, since it sees no put or get: the bytes that those have moved since
     * the rail's last REPORT, as a u64 for each tow_direction. The target counts frames itself. */
    TOW_RMA_REPORT,
};

/* A verdict is a byte. It is 0 for a refusal, or else these bits and the region's `denies`. */
enum {
    TOW_RMA_LENT = 0x80,
    TOW_RMA_FRAGILE = 0x40, /* as in struct tow_facts: touching a page may raise a signal */
    TOW_RMA_STALE = 0x20,   /* the key stands for pages that the region no longer has */
    TOW_RMA_MOVABLE = 0x10  /* that may happen whenever no transfer uses the region */
};

/* Bytes of the target's, in the region with this serial. */
struct tow_rma_span {
    uint64_t serial, address, length;
};

/* How a PUT, a FETCH, a STAGE and a STORE begin. Only the first `count` spans are sent. */
struct tow_rma_spans {
    uint64_t count;
    struct tow_rma_span at[TOW_RMA_SPANS_MAX];
};

static inline size_t tow_rma_spans_size(const struct tow_rma_spans *spans)
{
    return sizeof(spans->count) + spans->count * sizeof(*spans->at);
}

struct tow_rma_header {
    uint32_t verb;
    int32_t status; /* an error in an answer that refuses, whose payload is then the cause */
    uint64_t session, number;
};

/* Lists the remote side of up to TOW_RMA_SPANS_MAX pieces. */
void tow_rma_spans_list(struct tow_rma_spans *spans, const struct tow_piece *pieces, size_t count);

/* Takes the spans off the front of a payload. */
tow_status tow_rma_spans_read(struct tow_rma_spans *spans, struct tow_reader *in);

/* Fails with TOW_ERR_DENIED if the region at `address` denies the access. */
tow_status tow_rma_check_rights(unsigned denies, bool write, uint64_t address);

/* Whether a batch is a striper's errand: a preamble with no notification after it. */
bool tow_rma_is_errand(const void *batch, size_t size);

/* Writes the proof that one has an agent's secret. It does not give the secret away. */
void tow_rma_prove(const uint8_t *secret, uint8_t *proof);

/* Keeps the failure that a refusing answer carries. */
void tow_rma_keep_refusal(struct tow_fault *fault, const struct tow_rma_header *header,
                          struct tow_reader cause);
