/* Where a store keeps one label of one agent. */
#pragma once

#include "towline/types.h"

#include <stdbool.h>
#include <string.h>

/* The owner frees `marker`, which frees the other two. */
struct tow_place {
    char *marker; /* the same for all labels of one agent; in etcd it is a key too */
    char *key, *label;
};

static inline bool tow_key_is(tow_bytes key, const char *text)
{
    return strlen(text) == key.size && memcmp(text, key.data, key.size) == 0;
}
