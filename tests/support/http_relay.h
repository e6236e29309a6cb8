/* An HTTP relay on loopback, which spoils the requests that it is told to. */
#pragma once

#include "support/check.h"

enum http_fault {
    /* The server never sees these. */
    HTTP_SLOW_DOWN, /* 503 */
    HTTP_FORBID,    /* 403, with a message that quotes the request's token */
    HTTP_NO_SUCH_UPLOAD,
    HTTP_ERROR_IN_200,
    HTTP_EMPTY_200,
    HTTP_CUT_REQUEST,
    HTTP_NOT_IMPLEMENTED, /* 501 */

    /* The server acts on these. */
    HTTP_CUT_REPLY, /* halfway */
    HTTP_LOSE_REPLY,
    HTTP_SHIFT_RANGE,  /* Content-Range names other bytes */
    HTTP_IGNORE_RANGE, /* 206 becomes 200 */
    HTTP_DAMAGE_BODY,  /* of the request */
    HTTP_DAMAGE_REPLY, /* its body */
    HTTP_IGNORE_CRC,   /* as an older server does; only for anonymous requests */
    HTTP_DAMAGE_IGNORING_CRC,
    HTTP_HOLD, /* until the rules are cleared, even if the client has gone by then */
};

enum {
    HTTP_ALWAYS = 1 << 30
};

struct http_relay;

struct http_counts {
    size_t connections, requests, spoilt, holding;
};

struct http_relay *http_relay_start(uint16_t to_port, uint16_t *port);
void http_relay_stop(struct http_relay *relay);

/* From now on it takes requests at about this many bytes a second on each connection. */
void http_relay_throttle(struct http_relay *relay, unsigned rate);

/* Spoils the next `times` requests whose first line and headers match a shell pattern. */
void http_relay_spoil(struct http_relay *relay, const char *pattern, enum http_fault fault,
                      unsigned times);
void http_relay_clear(struct http_relay *relay);

struct http_counts http_relay_counts(struct http_relay *relay);
