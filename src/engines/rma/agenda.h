/* Which of a worker's rails need attention, so that a round of the worker costs nothing for the
 * idle ones. A rail is active, or it rests until an event or a timer rouses it, or the agenda does
 * not have it. Unless a call says otherwise, it is made under the worker's lock. */
#pragma once

#include "base/chain.h"
#include "base/ranges.h"
#include "base/util.h"

#include <pthread.h>

struct tow_rma_agenda {
    struct tow_chain active, resting;
    struct tow_ranges timers; /* the resting entries that have a time, by that time */
    bool has_roused;          /* an entry has been roused since the round began */

    /* A post takes this lock instead of the worker's, which is held for whole rounds. */
    pthread_mutex_t mail_lock;
    struct tow_chain mail; /* entries that have been posted since the last round began */
    atomic_bool has_mail;
    bool is_closed;
};

/* A rail's place on the agenda. */
struct tow_rma_entry {
    struct tow_rma_agenda *agenda;
    struct tow_ref *owner; /* the agenda holds a reference while it has the entry */
    struct tow_chain node; /* in `active` or `resting` */
    struct tow_chain in_mail;
    struct tow_range by_due;
    uint64_t due; /* when to rouse it from its rest, or TOW_NEVER */
    bool rests;
    bool roused; /* for the worker to clear before it tends the rail */
};

void tow_rma_agenda_init(struct tow_rma_agenda *agenda);

/* Without the worker's lock: from now on, posts are ignored. */
void tow_rma_agenda_close(struct tow_rma_agenda *agenda);

/* Begins a round: makes active the entries that have been posted or are due. */
void tow_rma_agenda_begin(struct tow_rma_agenda *agenda, uint64_t now);

/* When the next resting entry is due, or TOW_NEVER. */
uint64_t tow_rma_agenda_due(const struct tow_rma_agenda *agenda);

void tow_rma_entry_init(struct tow_rma_entry *entry, struct tow_rma_agenda *agenda,
                        struct tow_ref *owner);

/* Without the worker's lock: makes the entry active in the next round, which the caller starts. */
void tow_rma_entry_post(struct tow_rma_entry *entry);

/* Makes a resting entry active. */
void tow_rma_entry_rouse(struct tow_rma_entry *entry);

/* Lets an active entry rest until its `due`. */
void tow_rma_entry_rest(struct tow_rma_entry *entry);

/* Takes an active entry off the agenda until it is next posted. This may free it. */
void tow_rma_entry_drop(struct tow_rma_entry *entry);
