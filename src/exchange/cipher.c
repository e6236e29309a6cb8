#include "exchange/cipher.h"

#include "base/error.h"
#include "base/os.h"
#include "net/gate.h"
#include "net/key.h"

#include <openssl/evp.h>

#define MAGIC "TOWSEAL"
#define KEY_USE "etcd" /* for a TCPStore too */

enum {
    VERSION = 1,
    TAG_SIZE = 16
};

struct head {
    char magic[7];
    uint8_t version;
    uint8_t salt[32];
};

_Static_assert(sizeof(struct head) + TAG_SIZE == TOW_CIPHER_EXTRA, "the format");

struct job {
    bool encrypts;
    const struct head *head;
    const char *name;
    const uint8_t *from;
    uint8_t *to, *tag;
    size_t size;
};

/* The salt gives each value a key of its own, so the nonce can be fixed. */
static tow_status run_cipher(EVP_CIPHER_CTX *cipher, const uint8_t *key, const struct job *job)
{
    static const uint8_t nonce[12];
    int size;
    if (!cipher || !EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, nonce, job->encrypts) ||
        !EVP_CipherUpdate(cipher, NULL, &size, (const uint8_t *)job->head, sizeof(*job->head)) ||
        !EVP_CipherUpdate(cipher, NULL, &size, (const uint8_t *)job->name,
                          (int)strlen(job->name)) ||
        !EVP_CipherUpdate(cipher, job->to, &size, job->from, (int)job->size) ||
        (!job->encrypts &&
         EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, job->tag) <= 0))
        return tow_fail(TOW_ERR_UNSUPPORTED, "OpenSSL cannot run AES-256-GCM");
    bool sound = EVP_CipherFinal_ex(cipher, job->to + job->size, &size) > 0;
    if (!sound && !job->encrypts)
        return tow_fail(TOW_ERR_DENIED, "its value was encrypted with another cluster key, or has "
                                        "been altered or moved");
    if (!sound || (job->encrypts &&
                   EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, job->tag) <= 0))
        return tow_fail(TOW_ERR_UNSUPPORTED, "OpenSSL cannot finish AES-256-GCM");
    return TOW_OK;
}

static tow_status run(const uint8_t *etcd_key, const struct job *job)
{
    uint8_t key[TOW_KEY_SIZE];
    tow_status status =
        tow_key_derive(etcd_key, "towline seal", job->head->salt, sizeof(job->head->salt), key);
    if (status != TOW_OK)
        return status;
    EVP_CIPHER_CTX *cipher = tow_gate_enter() ? EVP_CIPHER_CTX_new() : NULL;
    status = run_cipher(cipher, key, job);
    EVP_CIPHER_CTX_free(cipher);
    tow_gate_leave();
    explicit_bzero(key, sizeof(key));
    return status;
}

static tow_status replace(tow_bytes *value, tow_bytes fresh, tow_status status)
{
    free(status == TOW_OK ? value->data : fresh.data);
    if (status == TOW_OK)
        *value = fresh;
    return status;
}

static tow_status encrypt(const uint8_t *key, const char *name, tow_bytes *value)
{
    struct head head = {.version = VERSION};
    memcpy(head.magic, MAGIC, sizeof(head.magic));
    tow_status status = tow_random(head.salt, sizeof(head.salt));
    if (status != TOW_OK)
        return status;
    uint8_t *encrypted = malloc(value->size + TOW_CIPHER_EXTRA);
    if (!encrypted)
        return tow_fail_memory();
    uint8_t *body = mempcpy(encrypted, &head, sizeof(head));
    struct job job = {true, &head, name, value->data, body, body + value->size, value->size};
    return replace(value, (tow_bytes){encrypted, value->size + TOW_CIPHER_EXTRA}, run(key, &job));
}

static bool is_encrypted(const tow_bytes *value)
{
    return value->size > TOW_CIPHER_EXTRA && memcmp(value->data, MAGIC, strlen(MAGIC)) == 0;
}

static tow_status decrypt(const uint8_t *key, const char *name, tow_bytes *value)
{
    if (!is_encrypted(value))
        return tow_fail(
            TOW_ERR_DENIED,
            "its value is not encrypted, and this agent has a cluster key (TOW_KEY_FILE)");
    const struct head *head = value->data;
    if (head->version != VERSION)
        return tow_fail(TOW_ERR_UNSUPPORTED, "its value is encrypted in format version %u",
                        head->version);
    size_t size = value->size - TOW_CIPHER_EXTRA;
    uint8_t *body = (uint8_t *)value->data + sizeof(*head), *blob = malloc(size);
    if (!blob)
        return tow_fail_memory();
    struct job job = {false, head, name, body, blob, body + size, size};
    return replace(value, (tow_bytes){blob, size}, run(key, &job));
}

tow_status tow_value_encrypt(const tow_agent *agent, const char *name, tow_bytes *value)
{
    uint8_t key[TOW_KEY_SIZE];
    tow_status status = tow_agent_derive_key(agent, KEY_USE, key);
    if (status == TOW_ERR_NOT_FOUND)
        return TOW_OK;
    if (status == TOW_OK)
        status = encrypt(key, name, value);
    explicit_bzero(key, sizeof(key));
    return status;
}

tow_status tow_value_decrypt(const tow_agent *agent, const char *name, tow_bytes *value)
{
    uint8_t key[TOW_KEY_SIZE];
    tow_status status = tow_agent_derive_key(agent, KEY_USE, key);
    if (status == TOW_ERR_NOT_FOUND && is_encrypted(value))
        return tow_fail(TOW_ERR_DENIED,
                        "its value is encrypted, and this agent has no cluster key (TOW_KEY_FILE)");
    if (status == TOW_ERR_NOT_FOUND)
        return TOW_OK;
    if (status == TOW_OK)
        status = decrypt(key, name, value);
    explicit_bzero(key, sizeof(key));
    return status;
}
