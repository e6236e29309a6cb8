/* The guard chooses how each of an agent's TCP streams is protected: by TLS, by a checksum or not
 * at all. */
#pragma once

#include "engines/wire/dialer.h"
#include "engines/wire/stream.h"

/* From weakest to strongest. Metadata holds the least that a target demands, and a hello holds what
 * its stream will use. */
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
    const struct tow_key *key;
    enum tow_protection demanded;      /* of every stream */
    enum tow_protection between_hosts; /* the least for a stream that it opens to another host */
};

/* Derives the agent's demands from its cluster key and `checksum`. `settings` outlive the guard. */
tow_status tow_guard_init(struct tow_guard *guard, const struct tow_settings *settings,
                          enum tow_tcp_checksum checksum);

/* Writes to `mixed` the handshake's secret for a target whose metadata holds `secret`. If there is
 * a cluster key, only holders of that key can compute it. */
tow_status tow_guard_secret(const struct tow_guard *guard, const uint8_t *secret, uint8_t *mixed);

/* Sets the secret and the protection in `target`, for a peer that demands `theirs`. Fails with
 * TOW_ERR_NO_ROUTE if only one of the two agents has a cluster key. */
tow_status tow_guard_agree(const struct tow_guard *guard, const struct tow_identity *peer,
                           unsigned theirs, struct tow_target *target);

/* As open() in struct tow_stream_kind, with the protection that `hello` names. Fails with
 * TOW_ERR_DENIED if this agent does not accept that protection. */
tow_status tow_guard_open(const struct tow_guard *guard, int fd, const struct tow_hello *hello,
                          bool initiator, struct tow_stream **stream);
