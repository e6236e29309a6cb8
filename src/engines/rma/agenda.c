#include "engines/rma/agenda.h"

#include "engines/rma/index.h"

void tow_rma_agenda_init(struct tow_rma_agenda *agenda)
{
    *agenda = (struct tow_rma_agenda){.mail_lock = PTHREAD_MUTEX_INITIALIZER};
    tow_chain_init(&agenda->active);
    tow_chain_init(&agenda->resting);
    tow_chain_init(&agenda->mail);
}

void tow_rma_agenda_close(struct tow_rma_agenda *agenda)
{
    pthread_mutex_lock(&agenda->mail_lock);
    agenda->is_closed = true;
    pthread_mutex_unlock(&agenda->mail_lock);
}

static void take_mail(struct tow_rma_agenda *agenda)
{
    pthread_mutex_lock(&agenda->mail_lock);
    agenda->has_mail = false;
    for (struct tow_chain *at; (at = tow_chain_pop(&agenda->mail));) {
        struct tow_rma_entry *entry = TOW_CONTAINER(at, struct tow_rma_entry, in_mail);
        if (tow_chain_empty(&entry->node))
            tow_chain_append(&agenda->active, &entry->node);
        else
            tow_ref_put(entry->owner); /* the agenda holds another reference already */
        tow_rma_entry_rouse(entry);
    }
    pthread_mutex_unlock(&agenda->mail_lock);
}

void tow_rma_agenda_begin(struct tow_rma_agenda *agenda, uint64_t now)
{
    if (agenda->has_mail)
        take_mail(agenda);
    for (struct tow_range *first;
         (first = tow_ranges_first(&agenda->timers)) && first->start <= now;)
        tow_rma_entry_rouse(TOW_CONTAINER(first, struct tow_rma_entry, by_due));
    agenda->has_roused = false;
}

uint64_t tow_rma_agenda_due(const struct tow_rma_agenda *agenda)
{
    const struct tow_range *first = tow_ranges_first(&agenda->timers);
    return first ? first->start : TOW_NEVER;
}

void tow_rma_entry_init(struct tow_rma_entry *entry, struct tow_rma_agenda *agenda,
                        struct tow_ref *owner)
{
    *entry = (struct tow_rma_entry){.agenda = agenda, .owner = owner};
    tow_chain_init(&entry->node);
    tow_chain_init(&entry->in_mail);
}

void tow_rma_entry_post(struct tow_rma_entry *entry)
{
    struct tow_rma_agenda *agenda = entry->agenda;
    pthread_mutex_lock(&agenda->mail_lock);
    if (tow_chain_empty(&entry->in_mail) && !agenda->is_closed) {
        tow_ref_get(entry->owner);
        tow_chain_append(&agenda->mail, &entry->in_mail);
        agenda->has_mail = true;
    }
    pthread_mutex_unlock(&agenda->mail_lock);
}

void tow_rma_entry_rouse(struct tow_rma_entry *entry)
{
    entry->roused = entry->agenda->has_roused = true;
    if (!entry->rests)
        return;
    entry->rests = false;
    if (entry->due != TOW_NEVER)
        tow_ranges_remove(&entry->agenda->timers, &entry->by_due);
    tow_chain_move(&entry->agenda->active, &entry->node);
}

void tow_rma_entry_rest(struct tow_rma_entry *entry)
{
    entry->rests = true;
    tow_chain_move(&entry->agenda->resting, &entry->node);
    if (entry->due != TOW_NEVER)
        tow_index_insert(&entry->agenda->timers, &entry->by_due, entry->due);
}

void tow_rma_entry_drop(struct tow_rma_entry *entry)
{
    tow_chain_remove(&entry->node);
    tow_ref_put(entry->owner);
}
