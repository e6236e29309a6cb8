#include "exchange/store.h"

#include "base/error.h"
#include "base/log.h"

#include <openssl/evp.h>

/* After the namespace. It holds the marker of the last agent to withdraw, under that agent's lease.
 * No agent's key can be this one, as each has a second slash. */
#define WITHDRAWAL_KEY "/withdrawn"

static json_t *encode(tow_bytes bytes)
{
    unsigned char *text = malloc(bytes.size / 3 * 4 + 5);
    if (!text)
        return NULL;
    int length = EVP_EncodeBlock(text, bytes.data, (int)bytes.size);
    json_t *string = json_stringn_nocheck((const char *)text, (size_t)length);
    free(text);
    return string;
}

static json_t *encode_text(const char *text)
{
    return encode((tow_bytes){(void *)text, strlen(text)});
}

/* The gateway leaves out empty bytes and zeros, and writes 64-bit numbers as strings. */
static tow_status bytes_at(const json_t *object, const char *field, tow_bytes *bytes)
{
    const json_t *string = json_object_get(object, field);
    const char *text = json_string_value(string);
    size_t length = json_string_length(string);
    *bytes = (tow_bytes){0};
    if (length == 0)
        return TOW_OK;
    bytes->data = malloc(length / 4 * 3 + 3);
    if (!bytes->data)
        return tow_fail_memory();
    int size = EVP_DecodeBlock(bytes->data, (const unsigned char *)text, (int)length);
    if (size < 3) {
        tow_bytes_free(bytes);
        return tow_fail(TOW_ERR_IO, "etcd sent a %s that is not base64", field);
    }
    bytes->size = (size_t)size - (text[length - 1] == '=') - (text[length - 2] == '=');
    return TOW_OK;
}

static int64_t number_at(const json_t *object, const char *field)
{
    const char *text = json_string_value(json_object_get(object, field));
    return text ? strtoll(text, NULL, 10) : 0;
}

static json_t *number(int64_t value)
{
    char text[24];
    snprintf(text, sizeof(text), "%ld", value);
    return json_string(text);
}

tow_status tow_store_locate(struct tow_place *place, const struct tow_options *options,
                            const char *agent, const char *label)
{
    const char *space = options->space;
    if (asprintf(&place->marker, "%s/%s/%c%s/%s/%s", space, agent, '\0', space, agent, label) < 0) {
        place->marker = NULL;
        return tow_fail_memory();
    }
    place->key = place->marker + strlen(place->marker) + 1;
    place->label = place->key + strlen(place->marker);
    return TOW_OK;
}

bool tow_change_read(struct tow_change *change, const char *space, const json_t *event)
{
    const json_t *pair = json_object_get(event, "kv");
    const char *type = json_string_value(json_object_get(event, "type"));
    change->deleted = type && strcmp(type, "DELETE") == 0;
    change->lease = number_at(pair, "lease");
    if (bytes_at(pair, "key", &change->key) != TOW_OK || !change->key.data)
        return false;
    size_t skip = tow_min(strlen(space), change->key.size);
    tow_bytes rest = {(char *)change->key.data + skip, change->key.size - skip};
    change->withdraws = !change->deleted && tow_key_is(rest, WITHDRAWAL_KEY);
    if (!change->withdraws)
        return true;
    tow_bytes_free(&change->key);
    return bytes_at(pair, "value", &change->key) == TOW_OK && change->key.data;
}

tow_status tow_store_watch(struct tow_store *store, bool puts)
{
    char *prefix;
    int length = asprintf(&prefix, "%s/", store->options->space);
    if (length < 0)
        return tow_fail_memory();
    json_t *first = encode_text(prefix);
    prefix[length - 1]++;
    json_t *request =
        json_pack("{s{sososbso}}", "create_request", "key", first, "range_end", encode_text(prefix),
                  "fragment", true, "filters", puts ? json_array() : json_pack("[s]", "NOPUT"));
    free(prefix);
    return tow_gateway_watch(store->gateway, request);
}

static void schedule_renewal(struct tow_store *store)
{
    store->renew_at = tow_now() + store->options->lease_ns / 4;
}

tow_status tow_store_renew(struct tow_store *store)
{
    if (!store->lease || tow_now() < store->renew_at)
        return TOW_OK;
    json_t *reply = NULL;
    tow_status status = tow_gateway_call(store->gateway, "lease/keepalive",
                                         json_pack("{so}", "ID", number(store->lease)), &reply);
    if (status != TOW_OK && status != TOW_ERR_NOT_FOUND)
        return status;
    if (number_at(json_object_get(reply, "result"), "TTL") <= 0) {
        tow_log(TOW_LOG_INFO, "etcd no longer has this agent's lease");
        store->lease = 0;
    }
    schedule_renewal(store);
    json_decref(reply);
    return TOW_OK;
}

tow_status tow_store_grant(struct tow_store *store)
{
    int64_t seconds = (int64_t)((store->options->lease_ns + TOW_SECOND - 1) / TOW_SECOND);
    json_t *reply = NULL;
    tow_status status = tow_gateway_call(store->gateway, "lease/grant",
                                         json_pack("{so}", "TTL", number(seconds)), &reply);
    store->lease = number_at(reply, "ID");
    json_decref(reply);
    schedule_renewal(store);
    return status == TOW_OK && !store->lease ? tow_fail(TOW_ERR_IO, "etcd granted no lease")
                                             : status;
}

static tow_status call(struct tow_store *store, const char *path, json_t *request, json_t **reply)
{
    tow_status status = tow_store_renew(store);
    if (status == TOW_OK)
        return tow_gateway_call(store->gateway, path, request, reply);
    json_decref(request);
    return status;
}

static json_t *range(const char *key, bool with_value)
{
    return json_pack("{sosb}", "key", encode_text(key), "keys_only", !with_value);
}

static const json_t *first_pair(const json_t *range_reply)
{
    return json_array_get(json_object_get(range_reply, "kvs"), 0);
}

tow_status tow_store_get(struct tow_store *store, const char *key, tow_bytes *value)
{
    json_t *reply = NULL;
    tow_status status = call(store, "kv/range", range(key, true), &reply);
    if (status == TOW_OK)
        status = first_pair(reply) ? bytes_at(first_pair(reply), "value", value) : TOW_PENDING;
    json_decref(reply);
    return status;
}

static const json_t *pair_in_transaction(const json_t *reply, size_t index)
{
    const json_t *response = json_array_get(json_object_get(reply, "responses"), index);
    return first_pair(json_object_get(response, "response_range"));
}

tow_status tow_store_look(struct tow_store *store, const struct tow_place *place, bool with_value,
                          struct tow_sighting *sighting)
{
    /* From etcd 3.7 a reply without values has no leases either. The marker's value is empty. */
    json_t *request =
        json_pack("{s[{so}{so}]}", "success", "request_range", range(place->marker, true),
                  "request_range", range(place->key, with_value));
    json_t *reply = NULL;
    tow_status status = call(store, "kv/txn", request, &reply);
    const json_t *marker = pair_in_transaction(reply, 0), *pair = pair_in_transaction(reply, 1);
    *sighting = (struct tow_sighting){.marked = marker,
                                      .marker_lease = number_at(marker, "lease"),
                                      .revision = number_at(pair, "mod_revision"),
                                      .lease = number_at(pair, "lease")};
    if (status == TOW_OK && with_value)
        status = bytes_at(pair, "value", &sighting->value);
    json_decref(reply);
    return status;
}

static json_t *put(int64_t lease, const char *key, tow_bytes value)
{
    return json_pack("{sososo}", "key", encode_text(key), "value", encode(value), "lease",
                     number(lease));
}

tow_status tow_store_put(struct tow_store *store, int64_t lease, const char *key, tow_bytes value)
{
    return call(store, "kv/put", put(lease, key, value), NULL);
}

tow_status tow_store_withdraw(struct tow_store *store, int64_t lease, const char *marker)
{
    char *key;
    if (asprintf(&key, "%s" WITHDRAWAL_KEY, store->options->space) < 0)
        return tow_fail_memory();
    tow_status status =
        tow_store_put(store, lease, key, (tow_bytes){(void *)marker, strlen(marker)});
    free(key);
    /* An etcd that answers but takes no writes, such as a full one, still revokes. */
    if (tow_gateway_answered(store->gateway))
        status = tow_gateway_call(store->gateway, "lease/revoke",
                                  json_pack("{so}", "ID", number(lease)), NULL);
    return status == TOW_ERR_NOT_FOUND ? TOW_OK : status;
}

tow_status tow_store_commit(struct tow_store *store, int64_t lease, const struct tow_place *place,
                            tow_bytes value, const char *stale, const char *stale_end,
                            int64_t *revision)
{
    json_t *request = json_pack("{s[{so}{so}{s{soso}}]}", "success", "request_put",
                                put(lease, place->marker, (tow_bytes){"", 0}), "request_put",
                                put(lease, place->key, value), "request_delete_range", "key",
                                encode_text(stale), "range_end", encode_text(stale_end));
    json_t *reply = NULL;
    tow_status status = call(store, "kv/txn", request, &reply);
    *revision = number_at(json_object_get(reply, "header"), "revision");
    json_decref(reply);
    return status;
}
