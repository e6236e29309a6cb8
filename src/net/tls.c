#include "net/tls.h"

#include "base/error.h"
#include "net/gate.h"
#include "net/key.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

static const uint8_t identity[] = {'t', 'o', 'w', 'l', 'i', 'n', 'e'};
static const uint8_t cipher_id[] = {0x13, 0x01}; /* TOW_TLS_CIPHER */

/* AES-GCM is good for 2^24 records under one key, and OpenSSL does not count them. */
enum {
    RECORDS_PER_KEY = 1 << 16
};

struct tls {
    struct tow_records records;
    SSL *ssl;
    uint8_t key[TOW_KEY_SIZE]; /* until the handshake is over */
    unsigned written;
    bool dry; /* the current call has run out of input */
};

/* Neither holds a secret, so all agents of the process share them. */
static SSL_CTX *context;
static BIO_METHOD *spools;

static struct tls *tls_of(struct tow_records *records)
{
    return TOW_CONTAINER(records, struct tls, records);
}

/* OpenSSL never sees the socket. So it raises no SIGPIPE, one system call moves many records, and
 * no write has to be repeated with the same bytes. */
static int write_spool(BIO *bio, const char *bytes, int size)
{
    struct tls *tls = BIO_get_data(bio);
    return tow_records_put(&tls->records, bytes, (size_t)size) ? size : -1;
}

static int read_spool(BIO *bio, char *bytes, int room)
{
    struct tls *tls = BIO_get_data(bio);
    struct tow_spool *in = &tls->records.in;
    size_t size = tow_min((size_t)room, in->end - in->begin);
    BIO_clear_retry_flags(bio);
    if (size == 0) {
        tls->dry = true;
        BIO_set_retry_read(bio);
        return -1;
    }
    memcpy(bytes, in->data + in->begin, size);
    in->begin += size;
    return (int)size;
}

static long control_spool(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static SSL_SESSION *session_of_key(SSL *ssl)
{
    const struct tls *tls = BIO_get_data(SSL_get_rbio(ssl));
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, cipher_id);
    SSL_SESSION *session = cipher ? SSL_SESSION_new() : NULL;
    if (session && SSL_SESSION_set1_master_key(session, tls->key, sizeof(tls->key)) &&
        SSL_SESSION_set_cipher(session, cipher) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **name, size_t *size,
                     SSL_SESSION **session)
{
    *name = identity;
    *size = sizeof(identity);
    *session = session_of_key(ssl);
    return *session != NULL;
}

static int find_key(SSL *ssl, const uint8_t *name, size_t size, SSL_SESSION **session)
{
    bool known = size == sizeof(identity) && memcmp(name, identity, size) == 0;
    *session = known ? session_of_key(ssl) : NULL;
    return *session != NULL;
}

static bool configure(SSL_CTX *fresh)
{
    SSL_CTX_clear_options(fresh, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_options(fresh, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
    SSL_CTX_set_session_cache_mode(fresh, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(fresh, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_AUTO_RETRY);
    SSL_CTX_set_psk_use_session_callback(fresh, offer_key);
    SSL_CTX_set_psk_find_session_callback(fresh, find_key);
    return SSL_CTX_set_min_proto_version(fresh, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(fresh, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(fresh, TOW_TLS_CIPHER) && SSL_CTX_set_num_tickets(fresh, 0);
}

static void prepare(void)
{
    tow_gate_prepare();
    SSL_CTX *fresh = tow_gate_enter() ? SSL_CTX_new(TLS_method()) : NULL;
    spools = fresh ? BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "towline") : NULL;
    if (spools && BIO_meth_set_write(spools, write_spool) &&
        BIO_meth_set_read(spools, read_spool) && BIO_meth_set_ctrl(spools, control_spool) &&
        configure(fresh))
        context = fresh;
    else
        SSL_CTX_free(fresh);
    tow_gate_leave();
}

tow_status tow_tls_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    return context
               ? TOW_OK
               : tow_fail(TOW_ERR_UNSUPPORTED, "OpenSSL offers no TLS 1.3 with " TOW_TLS_CIPHER);
}

/* Turns OpenSSL's `result` into a wrapping's: 1, 0 for more input, or `error`. It avoids
 * SSL_get_error(), which would be misled by errors that the application has left queued on a thread
 * that polls a request. */
static int outcome(struct tls *tls, int result, int error)
{
    bool dry = tls->dry;
    tls->dry = false;
    if (result > 0 || dry)
        return result > 0;
    ERR_clear_error();
    return error;
}

static int shake_hands(struct tow_records *records)
{
    struct tls *tls = tls_of(records);
    int result =
        tow_gate_enter() ? outcome(tls, SSL_do_handshake(tls->ssl), -EBADMSG) : -ECONNRESET;
    /* A session that does not count as reused was made with a certificate instead of the key. */
    if (result > 0 && !SSL_session_reused(tls->ssl))
        result = -EBADMSG;
    tow_gate_leave();
    if (result != 0)
        explicit_bzero(tls->key, sizeof(tls->key));
    return result;
}

static int wrap(struct tow_records *records, struct tow_cursor *from)
{
    struct tls *tls = tls_of(records);
    uint8_t payload[TOW_RECORD_BYTES];
    int size = (int)tow_cursor_gather(from, payload), result = -ECONNRESET;
    if (tow_gate_enter()) {
        bool keyed = ++tls->written % RECORDS_PER_KEY ||
                     SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
        result = outcome(tls, keyed ? SSL_write(tls->ssl, payload, size) : 0, -ENOMEM);
    }
    tow_gate_leave();
    return result;
}

static int unwrap(struct tow_records *records, uint8_t *scratch)
{
    struct tls *tls = tls_of(records);
    int result = -ECONNRESET;
    if (tow_gate_enter()) {
        /* With room for a whole record and no reading ahead, OpenSSL keeps back no payload. */
        int size = SSL_read(tls->ssl, scratch, TOW_RECORD_BYTES);
        records->payload = tow_reader_of(scratch, size > 0 ? (size_t)size : 0);
        result = outcome(tls, size, -EBADMSG);
    }
    tow_gate_leave();
    return result;
}

/* It sends no close_notify. Every message has a length, so a truncation shows anyway. */
static void destroy(struct tow_records *records)
{
    struct tls *tls = tls_of(records);
    if (tow_gate_enter())
        SSL_free(tls->ssl);
    tow_gate_leave();
    explicit_bzero(tls->key, sizeof(tls->key));
    free(tls);
}

static bool attach(struct tls *tls, bool client)
{
    tls->ssl = SSL_new(context);
    BIO *bio = tls->ssl ? BIO_new(spools) : NULL;
    if (!bio)
        return false;
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    /* No authority is trusted, so this refuses every certificate. */
    SSL_set_verify(tls->ssl, client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    (client ? SSL_set_connect_state : SSL_set_accept_state)(tls->ssl);
    return true;
}

tow_status tow_tls_open(int fd, const uint8_t *key, bool client, struct tow_records **records)
{
    static const struct tow_wrapping wrapping = {shake_hands, wrap, unwrap, NULL, destroy};
    tow_status status = tow_tls_prepare();
    if (status != TOW_OK)
        return status;
    struct tls *tls = calloc(1, sizeof(*tls));
    if (!tls)
        return tow_fail_memory();
    tow_records_init(&tls->records, &wrapping, fd);
    memcpy(tls->key, key, sizeof(tls->key));
    bool attached = tow_gate_enter() && attach(tls, client);
    tow_gate_leave();
    if (!attached) {
        destroy(&tls->records);
        return tow_fail(TOW_ERR_NO_MEMORY, "OpenSSL cannot start a TLS session");
    }
    *records = &tls->records;
    return TOW_OK;
}
