#include "exchange/tcpstore_announcer.h"

#include "base/log.h"
#include "exchange/tcpstore_query.h"

#define AUDIT_EVERY_NS (2 * TOW_SECOND)

struct entry {
    struct tow_chain node;
    struct tow_place place;
    tow_bytes blob;
    bool sent;      /* the store may hold something of ours under the key */
    bool written;   /* the store has confirmed `blob`, and has not been seen to lose it */
    bool withdrawn; /* the key is yet to be removed */
};

static struct entry *entry_of(const struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct entry, node);
}

static void forget(struct entry *entry)
{
    tow_chain_remove(&entry->node);
    free(entry->place.marker);
    free(entry->blob.data);
    free(entry);
}

void tow_announcer_init(struct tow_announcer *announcer, struct tow_line *line)
{
    *announcer = (struct tow_announcer){
        line, .waiters = {line->clerk->ledger, line->clerk->options->tcpstore.timeout_ns}};
    tow_chain_init(&announcer->entries);
}

static struct entry *find_or_add(struct tow_announcer *announcer, const char *key)
{
    tow_chain_each (node, &announcer->entries) {
        if (strcmp(entry_of(node)->place.key, key) == 0)
            return entry_of(node);
    }
    struct entry *entry = calloc(1, sizeof(*entry));
    if (entry)
        tow_chain_append(&announcer->entries, &entry->node);
    return entry;
}

void tow_announcer_add(struct tow_announcer *announcer, struct tow_place place, tow_bytes blob)
{
    struct entry *entry = find_or_add(announcer, place.key);
    if (!entry) {
        free(place.marker);
        free(blob.data);
        tow_ledger_settle(announcer->waiters.ledger, 1, tow_fail_memory());
        return;
    }
    free(entry->place.marker);
    free(entry->blob.data);
    entry->place = place;
    entry->blob = blob;
    entry->written = entry->withdrawn = false;
    tow_waiters_add(&announcer->waiters);
}

void tow_announcer_clear(struct tow_announcer *announcer)
{
    tow_chain_each (node, &announcer->entries)
        entry_of(node)->withdrawn = true;
    tow_waiters_add(&announcer->waiters);
}

static bool is_in_place(const struct entry *entry)
{
    return entry->written && !entry->withdrawn;
}

uint64_t tow_announcer_next(const struct tow_announcer *announcer)
{
    tow_chain_each (node, &announcer->entries) {
        if (!is_in_place(entry_of(node)))
            return 0;
    }
    if (announcer->waiters.count)
        return 0;
    return tow_chain_empty(&announcer->entries) ? TOW_NEVER : announcer->audit_at;
}

/* Audits up to a batch of entries from `*node` on, and moves `*node` past them. */
static tow_status audit_batch(struct tow_announcer *announcer, struct tow_chain **node)
{
    struct entry *batch[TOW_QUERY_BATCH];
    const char *keys[TOW_QUERY_BATCH];
    size_t count = 0;
    for (; *node != &announcer->entries && count < TOW_QUERY_BATCH; *node = (*node)->next) {
        batch[count] = entry_of(*node);
        keys[count] = batch[count]->place.key;
        count += is_in_place(batch[count]);
    }
    bool exists[TOW_QUERY_BATCH];
    tow_status status = count ? tow_query_check(announcer->line, keys, count, exists) : TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        batch[i]->written = exists[i];
    return status;
}

/* A store that has restarted is empty. A key that exists is left alone whatever it holds, since a
 * later agent of this name may have written it. */
static tow_status audit(struct tow_announcer *announcer)
{
    tow_status status = TOW_OK;
    for (struct tow_chain *node = announcer->entries.next;
         status == TOW_OK && node != &announcer->entries;)
        status = audit_batch(announcer, &node);
    if (status == TOW_OK)
        announcer->audit_at = tow_now() + AUDIT_EVERY_NS;
    return status;
}

static tow_status write_entry(struct tow_line *line, struct entry *entry)
{
    tow_status status = tow_query_connect(line);
    if (status != TOW_OK)
        return status;
    entry->sent = true;
    status = tow_query_set(line, entry->place.key, entry->blob);
    entry->written = status == TOW_OK;
    return status;
}

static tow_status holds_blob(struct tow_line *line, const struct entry *entry, bool *holds)
{
    const char *key = entry->place.key;
    tow_bytes value = {0};
    bool exists = false;
    tow_status status = tow_query_check(line, &key, 1, &exists);
    if (status == TOW_OK && exists)
        status = tow_query_get(line, key, &value);
    *holds = value.data && value.size == entry->blob.size &&
             memcmp(value.data, entry->blob.data, value.size) == 0;
    free(value.data);
    return status == TOW_ERR_LIMIT ? TOW_OK : status;
}

/* Spares a value that a later agent of this name has written. The store cannot compare and delete
 * in one step, so if that agent writes between the two, its own audit puts the key back. */
static tow_status remove_key(struct tow_line *line, const struct entry *entry)
{
    bool ours = entry->sent;
    tow_status status = entry->written ? holds_blob(line, entry, &ours) : TOW_OK;
    return status == TOW_OK && ours ? tow_query_delete(line, entry->place.key) : status;
}

static tow_status update(struct tow_announcer *announcer)
{
    tow_chain_each (node, &announcer->entries) {
        struct entry *entry = entry_of(node);
        if (is_in_place(entry))
            continue;
        tow_status status = entry->withdrawn ? remove_key(announcer->line, entry)
                                             : write_entry(announcer->line, entry);
        if (status != TOW_OK)
            return status;
        if (entry->withdrawn)
            forget(entry);
    }
    tow_waiters_settle(&announcer->waiters, TOW_OK);
    return TOW_OK;
}

tow_status tow_announcer_work(struct tow_announcer *announcer)
{
    tow_status status = tow_now() >= announcer->audit_at ? audit(announcer) : TOW_OK;
    return status == TOW_OK ? update(announcer) : status;
}

void tow_announcer_close(struct tow_announcer *announcer)
{
    tow_status status = TOW_OK;
    tow_chain_each (node, &announcer->entries) {
        if (status == TOW_OK)
            status = remove_key(announcer->line, entry_of(node));
        forget(entry_of(node));
    }
    /* No warning: a store lives in one of the job's processes, and often ends before the others. */
    if (status != TOW_OK)
        tow_log(TOW_LOG_INFO, "cannot remove this agent's keys: %s", tow_last_error());
    tow_waiters_settle(&announcer->waiters, TOW_OK);
}
