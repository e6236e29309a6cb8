#include "exchange/store.h"

#include "base/error.h"
#include "base/log.h"

/* After the namespace. It holds the marker of the last agent to withdraw, under that agent's lease.
 * No agent's key can be this one, as each has a second slash. */
#define WITHDRAWAL_KEY "/withdrawn"

/* The numbers of two enums in etcd.proto. */
enum {
    EVENT_DELETE = 1,
    FILTER_PUTS = 0
};

static ProtobufCBinaryData text_field(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static tow_bytes bytes_of(ProtobufCBinaryData field)
{
    return (tow_bytes){field.data, field.len};
}

/* Moves a value out of a reply, whose fields come from malloc(). */
static tow_bytes take_value(Etcd__KeyValue *pair)
{
    tow_bytes value = bytes_of(pair->value);
    pair->value = (ProtobufCBinaryData){0};
    return value;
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

bool tow_change_read(struct tow_change *change, const char *space, const Etcd__Event *event)
{
    const Etcd__KeyValue *pair = event->kv;
    if (!pair || !pair->key.len)
        return false;
    size_t skip = tow_min(strlen(space), pair->key.len);
    tow_bytes rest = {pair->key.data + skip, pair->key.len - skip};
    change->deleted = event->type == EVENT_DELETE;
    change->lease = pair->lease;
    change->withdraws = !change->deleted && tow_key_is(rest, WITHDRAWAL_KEY);
    change->key = bytes_of(change->withdraws ? pair->value : pair->key);
    return change->key.size > 0;
}

tow_status tow_store_watch(struct tow_store *store, bool puts)
{
    /* The keys that start with "namespace/" end before "namespace0". */
    const char *space = store->options->space;
    char *first;
    if (asprintf(&first, "%s/%c%s0", space, '\0', space) < 0)
        return tow_fail_memory();
    Etcd__WatchCreateRequest create = ETCD__WATCH_CREATE_REQUEST__INIT;
    create.key = text_field(first);
    create.range_end = text_field(first + create.key.len + 1);
    create.fragment = true;
    create.filters = (int32_t[]){FILTER_PUTS};
    create.n_filters = puts ? 0 : 1;
    Etcd__WatchRequest request = ETCD__WATCH_REQUEST__INIT;
    request.create_request = &create;
    tow_status status = tow_etcd_watch(store->client, &request);
    free(first);
    return status;
}

static void schedule_renewal(struct tow_store *store)
{
    store->renew_at = tow_now() + store->options->lease_ns / 4;
}

static tow_status call_on_lease(struct tow_store *store, enum tow_etcd_method method, int64_t lease,
                                void **reply)
{
    Etcd__LeaseRequest request = ETCD__LEASE_REQUEST__INIT;
    request.id = lease;
    return tow_etcd_call(store->client, method, &request.base, reply);
}

tow_status tow_store_renew(struct tow_store *store)
{
    if (!store->lease || tow_now() < store->renew_at)
        return TOW_OK;
    void *reply;
    tow_status status = call_on_lease(store, TOW_ETCD_RENEW, store->lease, &reply);
    if (status != TOW_OK && status != TOW_ERR_NOT_FOUND)
        return status;
    if (!reply || ((Etcd__LeaseResponse *)reply)->ttl <= 0) {
        tow_log(TOW_LOG_INFO, "etcd no longer has this agent's lease");
        store->lease = 0;
    }
    schedule_renewal(store);
    tow_grpc_free(reply);
    return TOW_OK;
}

tow_status tow_store_grant(struct tow_store *store)
{
    Etcd__LeaseGrantRequest request = ETCD__LEASE_GRANT_REQUEST__INIT;
    request.ttl = (int64_t)((store->options->lease_ns + TOW_SECOND - 1) / TOW_SECOND);
    void *reply;
    tow_status status = tow_etcd_call(store->client, TOW_ETCD_GRANT, &request.base, &reply);
    store->lease = reply ? ((Etcd__LeaseResponse *)reply)->id : 0;
    tow_grpc_free(reply);
    schedule_renewal(store);
    return status == TOW_OK && !store->lease ? tow_fail(TOW_ERR_IO, "etcd granted no lease")
                                             : status;
}

/* A `*reply` that was NULL stays so on failure. */
static tow_status call(struct tow_store *store, enum tow_etcd_method method,
                       const ProtobufCMessage *request, void **reply)
{
    tow_status status = tow_store_renew(store);
    return status == TOW_OK ? tow_etcd_call(store->client, method, request, reply) : status;
}

static Etcd__RangeRequest range(const char *key, bool with_value)
{
    Etcd__RangeRequest request = ETCD__RANGE_REQUEST__INIT;
    request.key = text_field(key);
    request.keys_only = !with_value;
    return request;
}

static Etcd__KeyValue *first_pair(const Etcd__RangeResponse *reply)
{
    return reply->n_kvs ? reply->kvs[0] : NULL;
}

tow_status tow_store_get(struct tow_store *store, const char *key, tow_bytes *value)
{
    Etcd__RangeRequest request = range(key, true);
    void *reply = NULL;
    tow_status status = call(store, TOW_ETCD_RANGE, &request.base, &reply);
    Etcd__KeyValue *pair = reply ? first_pair(reply) : NULL;
    if (pair)
        *value = take_value(pair);
    tow_grpc_free(reply);
    return status == TOW_OK && !pair ? TOW_PENDING : status;
}

static tow_status transact(struct tow_store *store, Etcd__RequestOp **steps, size_t count,
                           Etcd__TxnResponse **out)
{
    Etcd__TxnRequest request = ETCD__TXN_REQUEST__INIT;
    request.success = steps;
    request.n_success = count;
    void *reply = NULL;
    tow_status status = call(store, TOW_ETCD_TXN, &request.base, &reply);
    const Etcd__TxnResponse *done = *out = reply;
    if (status != TOW_OK)
        return status;
    bool whole = done->n_responses == count;
    for (size_t i = 0; whole && i < count; i++)
        whole = !steps[i]->request_range || done->responses[i]->response_range;
    return whole ? TOW_OK : tow_fail(TOW_ERR_IO, "etcd's answer does not match the transaction");
}

static void read_sighting(struct tow_sighting *sighting, const Etcd__TxnResponse *reply,
                          bool with_value)
{
    const Etcd__KeyValue *marker = first_pair(reply->responses[0]->response_range);
    Etcd__KeyValue *pair = first_pair(reply->responses[1]->response_range);
    if (marker) {
        sighting->marked = true;
        sighting->marker_lease = marker->lease;
    }
    if (pair) {
        sighting->revision = pair->mod_revision;
        sighting->lease = pair->lease;
    }
    if (pair && with_value)
        sighting->value = take_value(pair);
}

tow_status tow_store_look(struct tow_store *store, const struct tow_place *place, bool with_value,
                          struct tow_sighting *sighting)
{
    /* From etcd 3.7 a reply without values has no leases either. The marker's value is empty. */
    Etcd__RangeRequest marker = range(place->marker, true), key = range(place->key, with_value);
    Etcd__RequestOp get_marker = ETCD__REQUEST_OP__INIT, get_key = ETCD__REQUEST_OP__INIT;
    get_marker.request_range = &marker;
    get_key.request_range = &key;
    Etcd__RequestOp *steps[] = {&get_marker, &get_key};
    Etcd__TxnResponse *reply;
    tow_status status = transact(store, steps, TOW_COUNT(steps), &reply);
    *sighting = (struct tow_sighting){0};
    if (status == TOW_OK)
        read_sighting(sighting, reply, with_value);
    tow_grpc_free(reply);
    /* A watch outlives the permission to read. Without one, every key is read again as soon as
     * etcd allows a new watch, so the change that led here is not lost. */
    if (status == TOW_ERR_DENIED)
        tow_etcd_unwatch(store->client);
    return status;
}

static Etcd__PutRequest put(int64_t lease, const char *key, tow_bytes value)
{
    Etcd__PutRequest request = ETCD__PUT_REQUEST__INIT;
    request.key = text_field(key);
    request.value = (ProtobufCBinaryData){value.size, value.data};
    request.lease = lease;
    return request;
}

tow_status tow_store_put(struct tow_store *store, int64_t lease, const char *key, tow_bytes value)
{
    Etcd__PutRequest request = put(lease, key, value);
    return call(store, TOW_ETCD_PUT, &request.base, NULL);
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
    if (tow_etcd_answered(store->client))
        status = call_on_lease(store, TOW_ETCD_REVOKE, lease, NULL);
    return status == TOW_ERR_NOT_FOUND ? TOW_OK : status;
}

tow_status tow_store_commit(struct tow_store *store, int64_t lease, const struct tow_place *place,
                            tow_bytes value, const char *stale, const char *stale_end,
                            int64_t *revision)
{
    Etcd__PutRequest marker = put(lease, place->marker, (tow_bytes){0});
    Etcd__PutRequest key = put(lease, place->key, value);
    Etcd__DeleteRangeRequest parts = ETCD__DELETE_RANGE_REQUEST__INIT;
    parts.key = text_field(stale);
    parts.range_end = text_field(stale_end);
    Etcd__RequestOp put_marker = ETCD__REQUEST_OP__INIT, put_key = ETCD__REQUEST_OP__INIT;
    Etcd__RequestOp delete_parts = ETCD__REQUEST_OP__INIT;
    put_marker.request_put = &marker;
    put_key.request_put = &key;
    delete_parts.request_delete_range = &parts;
    Etcd__RequestOp *steps[] = {&put_marker, &put_key, &delete_parts};
    Etcd__TxnResponse *reply;
    tow_status status = transact(store, steps, TOW_COUNT(steps), &reply);
    *revision = status == TOW_OK ? reply->header->revision : 0;
    tow_grpc_free(reply);
    return status;
}
