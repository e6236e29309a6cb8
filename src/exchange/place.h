/* Where a store keeps one label of one agent. */
#ifndef TOW_EXCHANGE_PLACE_H
#define TOW_EXCHANGE_PLACE_H

/* The owner frees `marker`, which frees the other two. */
struct tow_place {
    char *marker; /* the same for all labels of one agent; in etcd it is a key too */
    char *key, *label;
};

#endif
