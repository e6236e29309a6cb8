/* The queries of torch's TCPStore, which docs/discovery.md lists. Each connects first if it has to,
 * returns once the store has answered, and fails as the line does. */
#pragma once

#include "exchange/tcpstore_line.h"

/* The most that the store takes in one request. A longer value grows in steps of this size, and a
 * reader may see any of those steps. */
#define TOW_QUERY_PIECE (8 * TOW_MIB)

enum {
    TOW_QUERY_BATCH = 256
};

/* Connects, unless there is a connection, and checks that a TCPStore is at its other end. */
tow_status tow_query_connect(struct tow_line *line);

/* Finds out in one round trip which of at most TOW_QUERY_BATCH keys exist. */
tow_status tow_query_check(struct tow_line *line, const char *const *keys, size_t count,
                           bool *exists);

/* `*value` is empty if there is no such key, but the store may hang up instead, so check first. The
 * caller frees it. TOW_ERR_LIMIT if it is larger than any metadata. */
tow_status tow_query_get(struct tow_line *line, const char *key, tow_bytes *value);

tow_status tow_query_set(struct tow_line *line, const char *key, tow_bytes value);
tow_status tow_query_delete(struct tow_line *line, const char *key);
