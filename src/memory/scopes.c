#include "memory/scopes.h"

#include "base/os.h"
#include "net/key.h"

#include <openssl/crypto.h>

tow_status tow_whole_key_make(const uint8_t *secret, struct tow_scope_key *key)
{
    uint8_t derived[TOW_KEY_SIZE];
    tow_status status = tow_key_derive(secret, "towline all regions", NULL, 0, derived);
    key->number = 0;
    if (status == TOW_OK)
        memcpy(key->secret, derived, sizeof(key->secret));
    return status;
}

tow_status tow_scope_entry_init(struct tow_scopes *scopes, struct tow_scope_entry *entry)
{
    tow_status status = tow_random(entry->keys, sizeof(entry->keys));
    uint64_t number = entry->keys[0].number = entry->keys[1].number = ++scopes->last_number;
    entry->by_number = (struct tow_range){number, 0, 1};
    return status;
}

void tow_scopes_open(struct tow_scopes *scopes, struct tow_scope_entry *entry,
                     const struct tow_scope_key *whole_key)
{
    scopes->whole_key = *whole_key;
    tow_ranges_insert(&scopes->open, &entry->by_number);
}

void tow_scopes_close(struct tow_scopes *scopes, struct tow_scope_entry *entry)
{
    if (tow_scopes_find(scopes, entry->by_number.space))
        tow_ranges_remove(&scopes->open, &entry->by_number);
}

struct tow_scope_entry *tow_scopes_find(const struct tow_scopes *scopes, uint64_t number)
{
    struct tow_range *found = tow_ranges_first_covering(&scopes->open, number, 0, 1);
    return found ? TOW_CONTAINER(found, struct tow_scope_entry, by_number) : NULL;
}

static bool fits(const struct tow_scope_key *shown, const struct tow_scope_key *ours)
{
    return CRYPTO_memcmp(shown->secret, ours->secret, sizeof(ours->secret)) == 0;
}

tow_status tow_scopes_check(const struct tow_scopes *scopes, const struct tow_scope_key *key,
                            bool write)
{
    static const struct tow_scope_key unset;
    if (!key->number)
        return fits(key, &scopes->whole_key) && !fits(key, &unset) ? TOW_OK : TOW_ERR_DENIED;
    const struct tow_scope_entry *entry = tow_scopes_find(scopes, key->number);
    if (!entry)
        return TOW_ERR_NOT_REGISTERED;
    return fits(key, &entry->keys[1]) || (!write && fits(key, &entry->keys[0])) ? TOW_OK
                                                                                : TOW_ERR_DENIED;
}

tow_status tow_scopes_answer(const struct tow_scopes *scopes, struct tow_reader question)
{
    struct tow_scope_key key;
    tow_get(&question, &key, sizeof(key));
    tow_status status =
        question.failed || !key.number ? TOW_ERR_DENIED : tow_scopes_check(scopes, &key, false);
    if (status != TOW_OK)
        return tow_fail(status, "the scope is closed, or this is not its key");
    const struct tow_scope_entry *entry = tow_scopes_find(scopes, key.number);
    if (entry->answerer && !entry->answerer(entry->arg, question.data, question.size))
        return tow_fail(TOW_ERR_MISMATCH, "the answer is no");
    return TOW_OK;
}
