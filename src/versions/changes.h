/* Which elements of a section have changed from one version to the next. At 2%, that takes about
 * one byte for each changed element, and it never takes much more than one bit for each element. */
#pragma once

#include "base/codec.h"

/* A gap of this many elements is written as a byte that marks no element. */
enum {
    TOW_LONG_GAP = 255
};

/* Writes the gap before an element, and returns the end. */
static inline uint8_t *tow_gap_put(uint8_t *out, uint64_t gap)
{
    for (; gap >= TOW_LONG_GAP; gap -= TOW_LONG_GAP)
        *out++ = TOW_LONG_GAP;
    *out = (uint8_t)gap;
    return out + 1;
}

/* NULL stands for a section in which nothing has changed. */
struct tow_changes;

/* The room that tow_changes_take() needs for a section of up to this many elements. */
size_t tow_changes_room(uint64_t elements);

/* Copies `fresh` over `kept`, and gives what has changed. If that cannot be stored, everything
 * counts as changed. `scratch` is aligned as by malloc(). */
struct tow_changes *tow_changes_take(char *kept, const char *fresh, uint64_t elements, size_t item,
                                     void *scratch);

/* The memory that they take. */
size_t tow_changes_size(const struct tow_changes *changes);

/* Whether so many have changed that a delta saves little or nothing: an eighth in every part of the
 * section, or half in all. */
bool tow_changes_are_dense(const struct tow_changes *changes);

void tow_changes_free(struct tow_changes *changes);

/* For each changed element from number `first` up to `end`, sets a bit. `first` has bit `at`. */
void tow_changes_mark(const struct tow_changes *changes, uint64_t first, uint64_t end,
                      uint64_t *bits, uint64_t at);
