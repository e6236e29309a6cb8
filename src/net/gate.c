#include "net/gate.h"

#include "base/os.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/hmac.h>

static atomic_uint inside;
static atomic_bool closed;

/* The wait is bounded because the exiting thread may itself be inside: a worker can call exit()
 * from a log callback. */
static void close_gate(void)
{
    closed = true;
    uint64_t deadline = tow_deadline(1000);
    for (unsigned rounds = 0; inside && tow_now() < deadline;)
        tow_backoff(&rounds);
}

static void forget_parent(void)
{
    inside = 0;
}

/* OPENSSL_INIT_NO_ATEXIT stops OpenSSL from freeing its state, but only if nobody in the process
 * has used OpenSSL yet. The gate covers the other case. */
static void prepare(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
#if OPENSSL_VERSION_NUMBER < 0x40000000
    OPENSSL_atexit(close_gate);
#else /* OpenSSL 4 frees nothing in an exit handler */
    (void)close_gate;
#endif
    pthread_atfork(NULL, NULL, forget_parent);
}

void tow_gate_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
}

static void compute_something(void)
{
    unsigned char key[32] = {0}, digest[EVP_MAX_MD_SIZE];
    tow_gate_prepare();
    if (tow_gate_enter()) {
        ERR_set_mark(); /* this is a caller's thread, whose queue of errors is its own */
        HMAC(EVP_sha256(), key, sizeof(key), key, sizeof(key), digest, NULL);
        ERR_pop_to_mark();
    }
    tow_gate_leave();
}

void tow_gate_warm_up(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compute_something);
}

bool tow_gate_enter(void)
{
    inside++;
    return !closed;
}

void tow_gate_leave(void)
{
    inside--;
}
