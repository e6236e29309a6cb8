/* The datagrams of which circuits are made. */
#pragma once

#include "backends/fabric/outlet.h"

enum {
    TOW_FABRIC_DATAGRAM_SIZE = 8192, /* EFA sends so much in one packet */
    TOW_FABRIC_WINDOW =
        64 /* numbered datagrams that a circuit may send ahead of its peer's count */
};

enum tow_fabric_kind {
    /* These three are numbered, and take effect in that order. A message is a struct
     * tow_rma_header and its payload. */
    TOW_FABRIC_OPEN = 1, /* number 0 from an initiator: its address, and one whole message */
    TOW_FABRIC_PART,     /* the next bytes of a message */
    TOW_FABRIC_CLOSE,

    /* Asks for a STATUS. Once the sender has heard from the peer, its address follows. */
    TOW_FABRIC_PING,
    TOW_FABRIC_STATUS, /* a struct tow_fabric_status */
    TOW_FABRIC_GONE    /* the sender has failed the circuit, or does not know it */
};

struct tow_fabric_header {
    uint64_t circuit;
    uint64_t
        number; /* of a numbered datagram, of a PING, or of the last PING that a STATUS answers */
    uint64_t taken; /* how many of the peer's numbered datagrams have taken effect */
    uint32_t kind;
    uint32_t has_more; /* the message goes on in the next PART */
};

/* Where a target takes puts and gets. An initiator sends zeros. */
struct tow_fabric_status {
    uint64_t edition; /* counts the target's outlets for them; all earlier ones are closed */
    struct tow_fabric_address address;
};

#define TOW_FABRIC_BODY_SIZE (TOW_FABRIC_DATAGRAM_SIZE - sizeof(struct tow_fabric_header))
