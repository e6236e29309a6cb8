#include "engines/objects/wallet.h"

#include "base/log.h"
#include "base/os.h"
#include "engines/objects/text.h"

enum {
    RENEWAL_LEAD_MS = 300000, /* AWS's and Azure's sources have a new credential by then */
    MARGIN_MS = 10000,        /* for a request to arrive before its credential expires */
    RETRY_MS = 10000,
    DOUBTFUL_LIFE_MS = 10000
};

void tow_credential_free(struct tow_credential *credential)
{
    free(credential->id);
    free(credential->secret);
    free(credential->token);
    *credential = (struct tow_credential){0};
}

static bool copy(char **field, const char *text)
{
    return !text || !*text || (*field = strdup(text));
}

tow_status tow_credential_make(struct tow_credential *credential, const char *id,
                               const char *secret, const char *token)
{
    if (!tow_is_printable(id) || !tow_is_printable(secret) || !tow_is_printable(token))
        return tow_fail(TOW_ERR_INVALID, "the credentials hold a control character");
    bool copied = copy(&credential->id, id) && copy(&credential->secret, secret) &&
                  copy(&credential->token, token);
    return copied ? TOW_OK : tow_fail_memory();
}

bool tow_credential_is_quoted(const struct tow_credential *credential, const char *text)
{
    char start[17] = "";
    if (credential->token)
        tow_text_copy(start, sizeof(start), credential->token);
    return (credential->secret && strstr(text, credential->secret)) ||
           (*start && strstr(text, start));
}

static void free_pass(struct tow_ref *ref)
{
    struct tow_pass *pass = TOW_CONTAINER(ref, struct tow_pass, ref);
    tow_credential_free(&pass->credential);
    free(pass);
}

static struct tow_pass *new_pass(void)
{
    struct tow_pass *pass = calloc(1, sizeof(*pass));
    if (pass)
        tow_ref_init(&pass->ref, free_pass);
    return pass;
}

void tow_pass_put(struct tow_pass **pass)
{
    if (*pass)
        tow_ref_put(&(*pass)->ref);
    *pass = NULL;
}

static int64_t wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int64_t at_most(int64_t value, int64_t most)
{
    return value < most ? value : most;
}

/* A credential that arrives expired is tried for a while, since this host's clock may be wrong. */
static void hold(struct tow_wallet *wallet, struct tow_pass *pass)
{
    int64_t now = wall_ms(), expires = pass->credential.expires;
    tow_pass_put(&wallet->pass);
    wallet->pass = pass;
    wallet->fetched_at = now;
    wallet->renew_at = wallet->usable_until = INT64_MAX;
    if (!expires || expires > INT64_MAX / 2000)
        return;
    int64_t life = expires > now / 1000 ? expires * 1000 - now : DOUBTFUL_LIFE_MS;
    life = life < 1000 ? 1000 : life;
    wallet->renew_at = now + life - at_most(life / 2, RENEWAL_LEAD_MS);
    wallet->usable_until = now + life - at_most(life / 8, MARGIN_MS);
}

static void *renew(void *arg)
{
    struct tow_wallet *wallet = arg;
    struct tow_pass *pass = new_pass();
    struct tow_fault fault =
        tow_fault_of(pass ? wallet->fetch(wallet, &pass->credential) : tow_fail_memory());
    pthread_mutex_lock(&wallet->lock);
    int64_t now = wall_ms(), left = wallet->pass ? wallet->usable_until - now : 0;
    if (fault.status == TOW_OK) {
        hold(wallet, pass);
    } else {
        tow_pass_put(&pass);
        wallet->renew_at = now + at_most(left / 4, RETRY_MS);
        wallet->rests_until = tow_now() + TOW_WALLET_REST_NS;
    }
    pthread_mutex_unlock(&wallet->lock);
    if (fault.status != TOW_OK && fault.status != TOW_ERR_CANCELED && left > 0)
        tow_log(TOW_LOG_WARN, "credentials that expire in %ld s have not been renewed yet: %s",
                left / 1000, fault.message);
    /* Last, since whoever sees this joins the thread under the lock. */
    pthread_mutex_lock(&wallet->lock);
    wallet->fault = fault;
    wallet->fetching = false;
    pthread_mutex_unlock(&wallet->lock);
    return NULL;
}

static void start_renewal(struct tow_wallet *wallet)
{
    if (wallet->joinable)
        pthread_join(wallet->thread, NULL);
    wallet->fault = tow_fault_of(tow_thread_start(&wallet->thread, "tow-wallet", renew, wallet));
    wallet->fetching = wallet->joinable = wallet->fault.status == TOW_OK;
    if (!wallet->fetching)
        wallet->rests_until = tow_now() + TOW_WALLET_REST_NS;
}

tow_status tow_wallet_take(struct tow_wallet *wallet, struct tow_pass **pass)
{
    pthread_mutex_lock(&wallet->lock);
    int64_t now = wall_ms();
    bool usable = wallet->pass && now < wallet->usable_until;
    if ((!usable || now >= wallet->renew_at) && !wallet->fetching &&
        tow_now() >= wallet->rests_until)
        start_renewal(wallet);
    tow_status status = usable ? TOW_OK : wallet->fetching ? TOW_PENDING : wallet->fault.status;
    *pass = usable ? wallet->pass : NULL;
    if (usable)
        tow_ref_get(&wallet->pass->ref);
    else if (status == TOW_OK)
        status = TOW_PENDING;
    else if (status != TOW_PENDING)
        tow_fault_raise(&wallet->fault);
    pthread_mutex_unlock(&wallet->lock);
    return status;
}

bool tow_wallet_drop(struct tow_wallet *wallet, const struct tow_pass *pass, int64_t age_ms)
{
    pthread_mutex_lock(&wallet->lock);
    if (wallet->fetch && wallet->pass == pass && llabs(wall_ms() - wallet->fetched_at) >= age_ms)
        tow_pass_put(&wallet->pass);
    bool other = wallet->pass != pass;
    pthread_mutex_unlock(&wallet->lock);
    return other;
}

void tow_wallet_init(struct tow_wallet *wallet)
{
    pthread_mutex_init(&wallet->lock, NULL);
}

tow_status tow_wallet_fill(struct tow_wallet *wallet, tow_wallet_fetch *fetch,
                           const struct tow_credential *fixed)
{
    tow_pass_put(&wallet->pass);
    wallet->fetch = fetch;
    if (fetch)
        return TOW_OK;
    struct tow_pass *pass = new_pass();
    tow_status status =
        pass ? tow_credential_make(&pass->credential, fixed->id, fixed->secret, fixed->token)
             : tow_fail_memory();
    if (status == TOW_OK)
        hold(wallet, pass);
    else
        tow_pass_put(&pass);
    return status;
}

void tow_wallet_destroy(struct tow_wallet *wallet)
{
    wallet->petitioner.stopping = true;
    if (wallet->joinable)
        pthread_join(wallet->thread, NULL);
    tow_pass_put(&wallet->pass);
    pthread_mutex_destroy(&wallet->lock);
}
