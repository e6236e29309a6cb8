/* Chooses what guards each of an agent's streams: TLS, a checksum or nothing. */
#ifndef TOW_BACKENDS_TCP_GUARD_H
#define TOW_BACKENDS_TCP_GUARD_H

#include "engines/wire/dialer.h"
#include "engines/wire/stream.h"

/* Metadata holds what a target demands, and a hello what its stream will use. */
enum tow_protection {
    TOW_UNPROTECTED,
    TOW_BY_CHECKSUM,
    TOW_BY_TLS
};

/* The setting TOW_TCP_CHECKSUM. */
enum tow_tcp_checksum {
    TOW_CHECKSUM_BETWEEN_HOSTS,
    TOW_CHECKSUM_ALWAYS,
    TOW_CHECKSUM_NEVER
};

struct tow_guard {
    struct tow_stream_kind kind; /* only opens, and each stream then has a kind of its own */
    const struct tow_key *key;
    enum tow_protection demanded;      /* of every stream */
    enum tow_protection between_hosts; /* the least for a stream that it opens to another host */
};

/* `settings` outlive the guard. */
tow_status tow_guard_init(struct tow_guard *guard, const struct tow_settings *settings,
                          enum tow_tcp_checksum checksum);

/* The handshake's secret for a target whose metadata holds `secret`. With a key, only holders can
 * compute it. */
tow_status tow_guard_secret(const struct tow_guard *guard, const uint8_t *secret, uint8_t *mixed);

/* Readies `target` for a peer that demands `theirs`. TOW_ERR_NO_ROUTE if only one has a key. */
tow_status tow_guard_agree(const struct tow_guard *guard, const struct tow_identity *peer,
                           unsigned theirs, struct tow_target *target);

#endif
