#include "list.h"

#include <stdlib.h>

enum {
    READ_TIME = 64, /* fine enough to shuffle the items that fall due in the same read */
    DELAY_READS = 2
};

void list_append(struct item **list, struct item *item)
{
    while (*list)
        list = &(*list)->next;
    item->next = NULL;
    *list = item;
}

void list_remove(struct item **list, const struct item *item)
{
    while (*list && *list != item)
        list = &(*list)->next;
    *list = item->next;
}

void *list_pop(struct item **list)
{
    struct item *first = *list;
    if (first)
        *list = first->next;
    return first;
}

void list_free(struct item **list)
{
    while (*list)
        free(list_pop(list));
}

unsigned shuffler_draw(struct shuffler *shuffler, unsigned bound)
{
    shuffler->state = shuffler->state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (shuffler->state >> 33) % bound;
}

void shuffler_tick(struct shuffler *shuffler)
{
    shuffler->now += READ_TIME;
}

bool shuffler_delay(struct shuffler *shuffler, struct item **list, struct item *item)
{
    item->due = shuffler->now + shuffler_draw(shuffler, DELAY_READS * READ_TIME);
    while (*list && (*list)->due <= item->due)
        list = &(*list)->next;
    item->next = *list;
    *list = item;
    return item->next != NULL;
}

bool shuffler_is_due(const struct shuffler *shuffler, const struct item *list)
{
    return list && list->due <= shuffler->now;
}
