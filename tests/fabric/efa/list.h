/* Singly linked lists, and the shuffling of their items. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The first member of anything that is listed. A list is a pointer to its first item. */
struct item {
    struct item *next;
    uint64_t due; /* in a delayed list, the time from which it may be taken */
};

/* Adds an item at the end. */
void list_append(struct item **list, struct item *item);

/* Takes out an item that is in the list. */
void list_remove(struct item **list, const struct item *item);

/* Takes out the first item. Returns NULL if the list is empty. */
void *list_pop(struct item **list);

/* Empties a list of items that came from malloc. */
void list_free(struct item **list);

/* The source of delays. Its time advances with each read of a completion queue. */
struct shuffler {
    uint64_t now;
    uint64_t state; /* of the random numbers */
};

/* A random number below `bound`. */
unsigned shuffler_draw(struct shuffler *shuffler, unsigned bound);

/* Counts one read of the completion queue. */
void shuffler_tick(struct shuffler *shuffler);

/* Adds an item to a delayed list, for a few reads. Returns whether it overtakes another item. */
bool shuffler_delay(struct shuffler *shuffler, struct item **list, struct item *item);

/* Whether the first item of a delayed list may be taken. */
bool shuffler_is_due(const struct shuffler *shuffler, const struct item *list);
