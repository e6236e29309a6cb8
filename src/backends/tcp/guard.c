#include "backends/tcp/guard.h"

#include "backends/tcp/checksum.h"
#include "base/log.h"
#include "net/tls.h"

_Static_assert(TOW_SECRET_SIZE == TOW_KEY_SIZE, "a derived key serves as the secret");

/* A stream of the wire whose bytes cross in records, with a checksum or by TLS. */
struct record_stream {
    struct tow_stream base;
    struct tow_records *records;
};

static struct record_stream *whole(struct tow_stream *stream)
{
    return TOW_CONTAINER(stream, struct record_stream, base);
}

static void records_close(struct tow_stream *stream, struct tow_task *task)
{
    tow_records_destroy(whole(stream)->records);
    tow_task_close_fd(task, &stream->fd);
    free(whole(stream));
}

static ssize_t records_send(struct tow_stream *stream, const struct iovec *iov, size_t count)
{
    return tow_records_send(whole(stream)->records, iov, count);
}

static ssize_t records_receive(struct tow_stream *stream, const struct iovec *iov, size_t count,
                               bool streaming)
{
    return tow_records_receive(whole(stream)->records, iov, count, streaming);
}

static tow_status records_park(struct tow_stream *stream, struct tow_task *task, bool receiving,
                               bool sending)
{
    uint32_t events;
    if (!tow_records_rest(whole(stream)->records, receiving, sending, &events))
        return TOW_OK;
    return tow_pend_on_fd(task, stream->fd, events);
}

/* Takes over `records`, and unless it fails their socket too. */
static tow_status open_records(struct tow_records *records, struct tow_stream **out)
{
    static const struct tow_stream_kind kind = {
        .burst = TOW_RECORDS_BURST,
        .close = records_close,
        .send = records_send,
        .receive = records_receive,
        .park = records_park,
    };
    struct record_stream *stream = malloc(sizeof(*stream));
    if (!stream) {
        tow_records_destroy(records);
        return tow_fail_memory();
    }
    *stream = (struct record_stream){{&kind, records->fd, .use = &records->use}, records};
    *out = &stream->base;
    return TOW_OK;
}

/* The hello crosses unencrypted. The TLS key is derived from it, so an attacker cannot move a TLS
 * session behind another hello. */
static tow_status open_tls(const struct tow_guard *guard, int fd, const struct tow_hello *hello,
                           bool initiator, struct tow_records **records)
{
    uint8_t key[TOW_KEY_SIZE];
    tow_status status =
        tow_key_derive(guard->key->bytes, "towline tcp tls", hello, sizeof(*hello), key);
    if (status == TOW_OK)
        status = tow_tls_open(fd, key, initiator, records);
    explicit_bzero(key, sizeof(key));
    return status;
}

tow_status tow_guard_open(const struct tow_guard *guard, int fd, const struct tow_hello *hello,
                          bool initiator, struct tow_stream **stream)
{
    uint64_t most = guard->key->set ? TOW_BY_TLS : TOW_BY_CHECKSUM;
    if (hello->protection < guard->demanded || hello->protection > most) {
        tow_log(TOW_LOG_WARN, "refused \"%.100s\", which does not protect its bytes as asked",
                hello->name);
        return tow_fail(TOW_ERR_DENIED, "the two ends do not protect their bytes alike");
    }
    if (hello->protection == TOW_UNPROTECTED)
        return tow_socket_stream.open(&tow_socket_stream, fd, hello, initiator, stream);
    struct tow_records *records = NULL;
    tow_status status = guard->key->set ? open_tls(guard, fd, hello, initiator, &records)
                                        : tow_checksum_open(fd, &records);
    return status == TOW_OK ? open_records(records, stream) : status;
}

tow_status tow_guard_init(struct tow_guard *guard, const struct tow_settings *settings,
                          enum tow_tcp_checksum checksum)
{
    *guard = (struct tow_guard){.key = &settings->key};
    if (!settings->key.set) {
        guard->demanded = checksum == TOW_CHECKSUM_ALWAYS ? TOW_BY_CHECKSUM : TOW_UNPROTECTED;
        guard->between_hosts = checksum == TOW_CHECKSUM_NEVER ? TOW_UNPROTECTED : TOW_BY_CHECKSUM;
        return TOW_OK;
    }
    guard->demanded = TOW_BY_TLS;
    return tow_tls_prepare();
}

tow_status tow_guard_secret(const struct tow_guard *guard, const uint8_t *secret, uint8_t *mixed)
{
    if (guard->key->set)
        return tow_key_derive(guard->key->bytes, "towline tcp handshake", secret, TOW_SECRET_SIZE,
                              mixed);
    memcpy(mixed, secret, TOW_SECRET_SIZE);
    return TOW_OK;
}

tow_status tow_guard_agree(const struct tow_guard *guard, const struct tow_identity *peer,
                           unsigned theirs, struct tow_target *target)
{
    if (theirs > TOW_BY_TLS)
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer demands a protection that is unknown here");
    if (guard->key->set != (theirs == TOW_BY_TLS))
        return tow_fail(TOW_ERR_NO_ROUTE, "only %s has a cluster key (TOW_KEY_FILE)",
                        guard->key->set ? "this agent" : "the peer");
    target->protection_near = tow_max(guard->demanded, theirs);
    target->protection_far = tow_max(target->protection_near, guard->between_hosts);
    return tow_guard_secret(guard, peer->secret, target->secret);
}
