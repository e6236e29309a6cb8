#include "net/key.h"

#include "base/error.h"
#include "base/os.h"
#include "net/gate.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEX_DIGITS "0123456789abcdefABCDEF"
#define BASE64_DIGITS HEX_DIGITS "ghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ+/-_"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define ADVICE "`openssl rand -hex 32` makes one"

enum {
    KEY_LEAST = 16,
    FILE_MOST = 4096
};

struct material {
    size_t size;
    uint8_t bytes[FILE_MOST + 4]; /* with room to see a larger file, and to pad base64 */
};

static tow_status hkdf(const uint8_t *key, size_t key_size, const char *use, const void *salt,
                       size_t salt_size, uint8_t *derived)
{
    size_t size = TOW_KEY_SIZE;
    tow_gate_prepare();
    EVP_PKEY_CTX *kdf = tow_gate_enter() ? EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL) : NULL;
    bool made = kdf && EVP_PKEY_derive_init(kdf) > 0 &&
                EVP_PKEY_CTX_set_hkdf_md(kdf, EVP_sha256()) > 0 &&
                EVP_PKEY_CTX_set1_hkdf_key(kdf, key, (int)key_size) > 0 &&
                (!salt_size || EVP_PKEY_CTX_set1_hkdf_salt(kdf, salt, (int)salt_size) > 0) &&
                EVP_PKEY_CTX_add1_hkdf_info(kdf, (const uint8_t *)use, (int)strlen(use)) > 0 &&
                EVP_PKEY_derive(kdf, derived, &size) > 0;
    EVP_PKEY_CTX_free(kdf);
    tow_gate_leave();
    return made ? TOW_OK : tow_fail(TOW_ERR_IO, "OpenSSL cannot compute HKDF-SHA256");
}

tow_status tow_key_derive(const uint8_t *key, const char *use, const void *salt, size_t salt_size,
                          uint8_t *derived)
{
    return hkdf(key, TOW_KEY_SIZE, use, salt, salt_size, derived);
}

static tow_status read_regular(int fd, struct material *file)
{
    struct stat about;
    if (fstat(fd, &about) != 0 || !S_ISREG(about.st_mode))
        return tow_fail(TOW_ERR_INVALID, "it is not a regular file");
    while (file->size <= FILE_MOST) {
        ssize_t got = read(fd, file->bytes + file->size, FILE_MOST + 1 - file->size);
        if (got == 0)
            return TOW_OK;
        if (got < 0 && errno != EINTR)
            return tow_fail_errno(TOW_ERR_INVALID, errno, "cannot read it");
        file->size += got < 0 ? 0 : (size_t)got;
    }
    return tow_fail(TOW_ERR_INVALID, "it has over %d bytes, too large for a key; " ADVICE,
                    FILE_MOST);
}

/* Copies the file without its byte order mark and its white space. Returns whether a line has more
 * than one word, as a phrase has and base64 does not. */
static bool squeeze(const struct material *file, struct material *text)
{
    size_t mark = strlen(BYTE_ORDER_MARK);
    bool in_line = false, after_blank = false, spaced = false;
    for (size_t at = memcmp(file->bytes, BYTE_ORDER_MARK, mark) == 0 ? mark : 0; at < file->size;
         at++) {
        uint8_t byte = file->bytes[at];
        bool ends_line = byte == '\r' || byte == '\n', blank = byte == ' ' || byte == '\t';
        if (!ends_line && !blank) {
            spaced |= in_line && after_blank;
            text->bytes[text->size++] = byte;
        }
        in_line = !ends_line && (in_line || !blank);
        after_blank = blank;
    }
    return spaced;
}

static bool decode_hex(const struct material *text, struct material *key)
{
    if (text->size % 2)
        return false;
    key->size = text->size / 2;
    for (size_t i = 0; i < key->size; i++)
        key->bytes[i] = (uint8_t)(OPENSSL_hexchar2int(text->bytes[2 * i]) * 16 +
                                  OPENSSL_hexchar2int(text->bytes[2 * i + 1]));
    return true;
}

/* Either alphabet, padded or not. */
static bool decode_base64(struct material *text, struct material *key)
{
    char *digits = (char *)text->bytes;
    size_t count = strspn(digits, BASE64_DIGITS), padded = (count + 3) / 4 * 4;
    if (count % 4 == 1 || count + strspn(digits + count, "=") != text->size)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (digits[i] == '-' || digits[i] == '_')
            digits[i] = digits[i] == '-' ? '+' : '/';
    }
    memset(digits + count, 'A', padded - count);
    key->size = count * 3 / 4;
    return EVP_DecodeBlock(key->bytes, text->bytes, (int)padded) >= 0;
}

static tow_status decode(struct material *key)
{
    struct material text = {0};
    bool spaced = squeeze(key, &text);
    bool decoded = strspn((const char *)text.bytes, HEX_DIGITS) == text.size
                       ? decode_hex(&text, key)
                       : !spaced && decode_base64(&text, key);
    explicit_bzero(&text, sizeof(text));
    return decoded ? TOW_OK
                   : tow_fail(TOW_ERR_INVALID,
                              "it is not whole bytes in hex or base64, saved as ASCII; " ADVICE);
}

/* Someone may have put the key where its path belongs, and it must not reach a log. */
static bool looks_like_a_key(const char *path)
{
    size_t length = strlen(path);
    if (strspn(path, HEX_DIGITS) == length)
        return length / 2 >= KEY_LEAST;
    size_t digits = strspn(path, BASE64_DIGITS);
    bool padded = digits < length && digits + strspn(path + digits, "=") == length;
    return digits * 3 / 4 >= KEY_LEAST && (padded || (digits == length && !strchr(path, '/')));
}

tow_status tow_key_read(const char *path, struct tow_key *key)
{
    /* Opening a FIFO would otherwise wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 && errno == ENOENT && looks_like_a_key(path))
        return tow_fail(TOW_ERR_INVALID, "it names no file, and looks like the key itself");
    struct material material = {0};
    tow_status status = fd < 0 ? tow_fail_errno(TOW_ERR_INVALID, errno, "cannot open it")
                               : read_regular(fd, &material);
    tow_close(&fd);
    if (status == TOW_OK)
        status = decode(&material);
    if (status == TOW_OK && material.size < KEY_LEAST)
        status = tow_fail(TOW_ERR_INVALID, "a key of %zu bytes is too short (at least %d); " ADVICE,
                          material.size, KEY_LEAST);
    if (status == TOW_OK)
        status = hkdf(material.bytes, material.size, "towline cluster key", NULL, 0, key->bytes);
    explicit_bzero(&material, sizeof(material));
    key->set = status == TOW_OK;
    return key->set ? TOW_OK : tow_fail(status, "\"%.200s\": %s", path, tow_last_error());
}
