#include "exchange/publisher.h"

#include "base/log.h"
#include "base/os.h"
#include "exchange/split.h"

struct record {
    struct tow_chain node;
    struct tow_place place;
    struct tow_edition edition;
    tow_bytes blob;
    int64_t revision;
    bool unwritten; /* the caller's blob is yet to be written, over whatever is there */
    bool doubted;   /* etcd may have lost it */
};

static struct record *record_of(const struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct record, node);
}

static tow_status find_or_add(struct tow_publisher *publisher, const char *key, struct record **out)
{
    tow_chain_each (node, &publisher->records) {
        *out = record_of(node);
        if (strcmp((*out)->place.key, key) == 0)
            return TOW_OK;
    }
    uint64_t series;
    tow_status status = tow_random(&series, sizeof(series));
    if (status != TOW_OK)
        return status;
    *out = calloc(1, sizeof(**out));
    if (!*out)
        return tow_fail_memory();
    (*out)->edition.series = series;
    tow_chain_append(&publisher->records, &(*out)->node);
    return TOW_OK;
}

void tow_publisher_add(struct tow_publisher *publisher, struct tow_place place, tow_bytes blob)
{
    struct record *record;
    tow_status status = find_or_add(publisher, place.key, &record);
    if (status != TOW_OK) {
        free(place.marker);
        free(blob.data);
        tow_ledger_settle(publisher->waiters.ledger, 1, status);
        return;
    }
    free(record->place.marker);
    free(record->blob.data);
    record->place = place;
    record->blob = blob;
    record->edition.generation++;
    record->unwritten = true;
    tow_waiters_add(&publisher->waiters);
}

/* Revoking the lease, unlike deleting a prefix, spares agent "a/b" and a successor of our name. */
static void abandon(struct tow_publisher *publisher)
{
    tow_chain_each (node, &publisher->records) {
        struct record *record = record_of(node);
        free(publisher->marker);
        publisher->marker = record->place.marker;
        free(record->blob.data);
        free(record);
    }
    tow_chain_init(&publisher->records);
    if (publisher->store->lease)
        publisher->abandoned = publisher->store->lease;
    publisher->lease = publisher->store->lease = 0;
}

void tow_publisher_clear(struct tow_publisher *publisher)
{
    abandon(publisher);
    tow_waiters_add(&publisher->waiters);
}

void tow_publisher_notice(struct tow_publisher *publisher, const struct tow_change *change)
{
    if (change && !change->deleted)
        return;
    tow_chain_each (node, &publisher->records) {
        struct record *record = record_of(node);
        record->doubted |= !change || tow_key_is(change->key, record->place.key) ||
                           tow_key_is(change->key, record->place.marker);
    }
}

bool tow_publisher_has_work(const struct tow_publisher *publisher)
{
    tow_chain_each (node, &publisher->records) {
        if (record_of(node)->unwritten || record_of(node)->doubted)
            return true;
    }
    return publisher->waiters.count || publisher->abandoned ||
           publisher->lease != publisher->store->lease;
}

static tow_status write_record(struct tow_publisher *publisher, struct record *record)
{
    struct tow_store *store = publisher->store;
    tow_status status = store->lease ? TOW_OK : tow_store_grant(store);
    if (status != TOW_OK)
        return status;
    status =
        tow_split_write(store, &record->place, record->edition, record->blob, &record->revision);
    if (status == TOW_ERR_NOT_FOUND)
        store->lease = 0;
    return status;
}

static tow_status restore(struct tow_publisher *publisher, struct record *record)
{
    struct tow_sighting seen;
    tow_status status = tow_store_look(publisher->store, &record->place, false, &seen);
    if (status != TOW_OK)
        return status;
    int64_t ours = publisher->store->lease;
    /* If a later agent has taken this name, its keys are left alone. etcd reports when its marker
     * goes. */
    bool taken = seen.marked && (!ours || seen.marker_lease != ours);
    bool intact = seen.marked && seen.revision == record->revision;
    return taken || intact ? TOW_OK : write_record(publisher, record);
}

static tow_status update(struct tow_publisher *publisher, struct record *record)
{
    if (!record->unwritten && !record->doubted)
        return TOW_OK;
    record->doubted = false; /* first, since the watch may raise a new doubt meanwhile */
    tow_status status =
        record->unwritten ? write_record(publisher, record) : restore(publisher, record);
    if (status != TOW_OK && status != TOW_ERR_DENIED) {
        record->doubted = true;
        return status;
    }
    record->unwritten = false;
    /* A refusal would only be repeated, and must not hold up the other labels. */
    if (status == TOW_ERR_DENIED) {
        tow_ledger_add(publisher->waiters.ledger);
        tow_set_error("cannot write \"%s\": %s", record->place.key, tow_last_error());
        tow_ledger_settle(publisher->waiters.ledger, 1, status);
    }
    return TOW_OK;
}

static tow_status revoke_abandoned(struct tow_publisher *publisher)
{
    if (!publisher->abandoned)
        return TOW_OK;
    tow_status status =
        tow_store_withdraw(publisher->store, publisher->abandoned, publisher->marker);
    if (status == TOW_OK)
        publisher->abandoned = 0;
    return status;
}

tow_status tow_publisher_work(struct tow_publisher *publisher)
{
    tow_status status = revoke_abandoned(publisher);
    if (publisher->lease != publisher->store->lease)
        tow_publisher_notice(publisher, NULL);
    publisher->lease = publisher->store->lease;
    tow_chain_each (node, &publisher->records) {
        if (status == TOW_OK)
            status = update(publisher, record_of(node));
        /* No key can have been lost before the first lease. */
        if (!publisher->lease)
            publisher->lease = publisher->store->lease;
    }
    if (status == TOW_OK)
        tow_waiters_settle(&publisher->waiters, TOW_OK);
    return status;
}

void tow_publisher_close(struct tow_publisher *publisher)
{
    abandon(publisher);
    if (revoke_abandoned(publisher) != TOW_OK)
        tow_log(TOW_LOG_WARN, "this agent's keys stay until their lease ends: %s",
                tow_last_error());
    free(publisher->marker);
    tow_ledger_settle(publisher->waiters.ledger, publisher->waiters.count, TOW_OK);
}
