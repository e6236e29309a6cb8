/* One attempt at a call: libcurl's transfer, and the checks of its reply. */
#pragma once

#include "base/patience.h"
#include "engines/objects/call.h"

/* A call's state across its attempts. */
struct tow_object_exchange {
    struct tow_object_service *service;
    struct tow_http_connection *connection;
    const struct tow_chore *chore;
    struct tow_object_call *call;
    bool trusts_crc;  /* the server is known to check a CRC32C, so no MD5 was made */
    bool crc_refused; /* an attempt with a CRC32C was refused */
    struct tow_patience patience;
    struct tow_patience throttling; /* runs while the server asks for patience */
    unsigned reprieves;             /* timeouts that were let pass, since other calls were moving */
    uint64_t furthest;              /* into the body. Sending the same bytes again is no progress */
    bool redialled;  /* a silent connection has been replaced since the last progress */
    bool asks_first; /* the next attempt waits for "100 Continue" before it sends the body */
    bool exiting;    /* the process is exiting, so net/gate.h has closed */

    struct tow_fault lack; /* why the last attempt had no pass, if it had none */

    /* For a GET of a whole object that has its CRC32C stored. */
    char expected_crc[TOW_OBJECT_CRC_TEXT], last_wrong_crc[TOW_OBJECT_CRC_TEXT];
    uint32_t crc; /* of the bytes that have come */

    /* Of one attempt. */
    uint64_t sent, due; /* bytes of the request that are out, and of the reply that are to come */
    uint64_t buffers_full_at; /* when a silent server's host has taken all that it will */
    bool buffers_full;
    bool examined;  /* examine() has seen the reply */
    bool streaming; /* the reply's body goes to the range, and not to `document` */
    struct tow_writer document;
    struct tow_fault fault;
};

/* Counts now as progress. */
void tow_exchange_advance(struct tow_object_exchange *exchange);

/* Takes a look at the time. While other calls move, a silent call may only be losing out to them on
 * a busy link. So it gets a further timeout for each retry that the settings allow. */
bool tow_exchange_has_timed_out(struct tow_object_exchange *exchange);

/* Whether the call is still wanted, given whether a request is `in_flight`. */
bool tow_exchange_goes_on(const struct tow_object_exchange *exchange, bool in_flight);

/* Enters the gate. False if the process is exiting. */
bool tow_exchange_pass_gate(struct tow_object_exchange *exchange);

/* Inside the gate, with a pass. Makes one attempt, and sets the call's verdicts. */
tow_status tow_exchange_attempt(struct tow_object_exchange *exchange);
