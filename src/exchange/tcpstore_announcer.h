/* Keeps this agent's keys in a TCPStore equal to what it has published. */
#pragma once

#include "exchange/tcpstore_line.h"

struct tow_announcer {
    struct tow_line *line;
    struct tow_chain entries;
    struct tow_waiters waiters;
    uint64_t audit_at; /* when to check that the store still has the keys */
};

void tow_announcer_init(struct tow_announcer *announcer, struct tow_line *line);

/* Takes over `place` and `blob`, and settles one piece of the ledger's work, now or later. */
void tow_announcer_add(struct tow_announcer *announcer, struct tow_place place, tow_bytes blob);

/* Withdraws every key, and settles one piece of the ledger's work later. */
void tow_announcer_clear(struct tow_announcer *announcer);

/* When tow_announcer_work() next has something to do. */
uint64_t tow_announcer_next(const struct tow_announcer *announcer);

/* A failure means that the store could not serve, and the work is still to do. */
tow_status tow_announcer_work(struct tow_announcer *announcer);

/* Removes the keys if it can, and frees everything. */
void tow_announcer_close(struct tow_announcer *announcer);
