/* An intrusive, circular, doubly linked list. A node that is in no chain points to itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct tow_chain {
    struct tow_chain *next, *prev;
};

/* Declares a chain that is empty. */
#define TOW_CHAIN(name) struct tow_chain name = {&(name), &(name)}

/* The body may remove `node`. */
#define tow_chain_each(node, head)                                                                 \
    for (struct tow_chain * (node) = (head)->next, *node##_after = (node)->next; (node) != (head); \
         (node) = node##_after, node##_after = (node)->next)

static inline void tow_chain_init(struct tow_chain *node)
{
    node->next = node->prev = node;
}

static inline bool tow_chain_empty(const struct tow_chain *head)
{
    return head->next == head;
}

static inline void tow_chain_append(struct tow_chain *head, struct tow_chain *node)
{
    node->prev = head->prev;
    node->next = head;
    head->prev->next = node;
    head->prev = node;
}

static inline void tow_chain_remove(struct tow_chain *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    tow_chain_init(node);
}

/* Takes `node` out of whatever chain it is in and puts it at the end of `head`. */
static inline void tow_chain_move(struct tow_chain *head, struct tow_chain *node)
{
    tow_chain_remove(node);
    tow_chain_append(head, node);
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
