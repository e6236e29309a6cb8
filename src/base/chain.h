/* An intrusive, circular, doubly linked list. A link that is in no chain points to itself. */
#ifndef TOW_BASE_CHAIN_H
#define TOW_BASE_CHAIN_H

#include <stdbool.h>
#include <stddef.h>

struct tow_chain {
    struct tow_chain *next, *prev;
};

/* The body may remove `link`. */
#define tow_chain_each(link, head)                                                                 \
    for (struct tow_chain * (link) = (head)->next, *link##_after = (link)->next; (link) != (head); \
         (link) = link##_after, link##_after = (link)->next)

static inline void tow_chain_init(struct tow_chain *link)
{
    link->next = link->prev = link;
}

static inline bool tow_chain_empty(const struct tow_chain *head)
{
    return head->next == head;
}

static inline void tow_chain_append(struct tow_chain *head, struct tow_chain *link)
{
    link->prev = head->prev;
    link->next = head;
    head->prev->next = link;
    head->prev = link;
}

static inline void tow_chain_remove(struct tow_chain *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    tow_chain_init(link);
}

/* Takes `link` out of whatever chain it is in and puts it at the end of `head`. */
static inline void tow_chain_move(struct tow_chain *head, struct tow_chain *link)
{
    tow_chain_remove(link);
    tow_chain_append(head, link);
}

static inline struct tow_chain *tow_chain_pop(struct tow_chain *head)
{
    struct tow_chain *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    head->next->prev = head;
    tow_chain_init(first);
    return first;
}

#endif
