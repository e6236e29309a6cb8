#include "exchange/split.h"

#include "base/codec.h"
#include "base/error.h"
#include "exchange/cipher.h"

#include <openssl/evp.h>

#define MAGIC "TOWSPLIT"
#define PART_SIZE TOW_MIB
#define REQUEST_MAX (1536 * TOW_KIB) /* etcd's default */
#define REQUEST_SLACK 512

struct manifest {
    char magic[8];
    struct tow_edition edition;
    uint64_t size;
    uint8_t digest[32];
};

/* Outside the agents' keys, so that no name collides with a part and no watch carries one. */
static char *part_key(const struct tow_store *store, struct tow_edition edition, uint64_t index)
{
    char *key;
    int length = asprintf(&key, "%s~parts/%016lx/%016lx/%04lx", store->options->space,
                          edition.series, edition.generation, index);
    return length < 0 ? NULL : key;
}

static tow_status digest(tow_bytes blob, uint8_t *sum)
{
    if (!EVP_Digest(blob.data, blob.size, sum, NULL, EVP_sha256(), NULL))
        return tow_fail(TOW_ERR_UNSUPPORTED, "OpenSSL cannot compute SHA-256");
    return TOW_OK;
}

static tow_status write_parts(struct tow_store *store, int64_t lease, tow_bytes blob,
                              struct manifest *manifest)
{
    tow_status status = digest(blob, manifest->digest);
    for (size_t at = 0; status == TOW_OK && at < blob.size; at += PART_SIZE) {
        tow_bytes part = {(char *)blob.data + at, tow_min(PART_SIZE, blob.size - at)};
        char *key = part_key(store, manifest->edition, at / PART_SIZE);
        status = key ? tow_store_put(store, lease, key, part) : tow_fail_memory();
        free(key);
    }
    return status;
}

tow_status tow_split_write(struct tow_store *store, const struct tow_place *place,
                           struct tow_edition edition, tow_bytes blob, int64_t *revision)
{
    /* A copy of the lease, since the store's may become 0 meanwhile, and etcd would keep such a key
     * for ever. */
    int64_t lease = store->lease;
    struct manifest manifest = {.edition = edition, .size = blob.size};
    memcpy(manifest.magic, MAGIC, sizeof(manifest.magic));
    char *stale = part_key(store, (struct tow_edition){edition.series, 0}, 0);
    char *stale_end = part_key(store, edition, 0);
    tow_status status = stale && stale_end ? TOW_OK : tow_fail_memory();
    /* A commit holds four keys. The slack is for the parts' keys, which are longer. */
    if (status == TOW_OK && blob.size + 4 * strlen(place->key) + REQUEST_SLACK > REQUEST_MAX) {
        status = write_parts(store, lease, blob, &manifest);
        blob = (tow_bytes){&manifest, sizeof(manifest)};
    }
    if (status == TOW_OK)
        status = tow_store_commit(store, lease, place, blob, stale, stale_end, revision);
    free(stale);
    free(stale_end);
    return status;
}

static tow_status read_parts(struct tow_store *store, const struct manifest *manifest,
                             struct tow_writer *blob)
{
    tow_status status = TOW_OK;
    while (status == TOW_OK && blob->size < manifest->size) {
        tow_bytes part = {0};
        char *key = part_key(store, manifest->edition, blob->size / PART_SIZE);
        status = key ? tow_store_get(store, key, &part) : tow_fail_memory();
        if (status == TOW_OK && part.size != tow_min(PART_SIZE, manifest->size - blob->size))
            status = tow_fail(TOW_ERR_BAD_DATA, "a part of the metadata has the wrong size");
        tow_put(blob, part.data, part.size);
        if (blob->failed)
            status = tow_fail_memory();
        free(part.data);
        free(key);
    }
    return status;
}

tow_status tow_split_join(struct tow_store *store, tow_bytes *value)
{
    struct manifest manifest;
    if (value->size != sizeof(manifest) || memcmp(value->data, MAGIC, sizeof(manifest.magic)) != 0)
        return TOW_OK;
    memcpy(&manifest, value->data, sizeof(manifest));
    if (manifest.size == 0 || manifest.size > TOW_METADATA_MAX + TOW_CIPHER_EXTRA)
        return tow_fail(TOW_ERR_BAD_DATA, "its manifest claims %lu bytes", manifest.size);
    struct tow_writer blob = {0};
    tow_status status = read_parts(store, &manifest, &blob);
    free(value->data);
    *value = (tow_bytes){blob.data, blob.size};
    uint8_t sum[sizeof(manifest.digest)];
    if (status == TOW_OK)
        status = digest(*value, sum);
    if (status == TOW_OK && memcmp(sum, manifest.digest, sizeof(sum)) != 0)
        return tow_fail(TOW_ERR_BAD_DATA, "the parts of the metadata do not match their digest");
    return status;
}
