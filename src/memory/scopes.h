/* An agent's open scopes, which towline/scope.h describes: their keys, and who answers for them.
 * The lock of the agent's region table guards all of it. */
#pragma once

#include "spi/domain.h"
#include "towline/scope.h"

struct tow_scope_entry {
    struct tow_range by_number;
    struct tow_scope_key keys[2]; /* the one that only reads, and the one that writes too */
    tow_answerer answerer;
    void *arg;
};

struct tow_scopes {
    struct tow_ranges open;
    _Atomic uint64_t last_number;
    struct tow_scope_key whole_key; /* set when the first scope opens */
};

/* The key to all of an agent's regions that are in no scope. Its number is 0. A peer that has
 * connected with a scope's blob shows it, once it has the agent's metadata too. */
tow_status tow_whole_key_make(const uint8_t *secret, struct tow_scope_key *key);

/* Gives an entry its number and keys. It needs no lock. */
tow_status tow_scope_entry_init(struct tow_scopes *scopes, struct tow_scope_entry *entry);

void tow_scopes_open(struct tow_scopes *scopes, struct tow_scope_entry *entry,
                     const struct tow_scope_key *whole_key);

/* Does nothing if the scope is not open. */
void tow_scopes_close(struct tow_scopes *scopes, struct tow_scope_entry *entry);

/* The open scope with this number, or NULL. */
struct tow_scope_entry *tow_scopes_find(const struct tow_scopes *scopes, uint64_t number);

/* See check_key() in struct tow_services. */
tow_status tow_scopes_check(const struct tow_scopes *scopes, const struct tow_scope_key *key,
                            bool write);

/* Stands where a batch of notifications has the length of its first one. A key follows, and the
 * rest of the batch is a question for that scope. */
#define TOW_QUESTION_MARK (UINT32_MAX - 1)

/* Answers the question that follows the mark, as tow_request_set_question() says. */
tow_status tow_scopes_answer(const struct tow_scopes *scopes, struct tow_reader question);
