/* An index of ranges that may overlap or repeat: a treap in which each node knows the furthest
 * end below it. Nodes are embedded in their owners, so nothing here allocates. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct tow_range {
    uint64_t space; /* ranges in different spaces never meet */
    uint64_t start, end;
    struct tow_range *left, *right;
    uint64_t reach_space, reach_end;
};

struct tow_ranges {
    struct tow_range *root;
};

void tow_ranges_insert(struct tow_ranges *ranges, struct tow_range *range);
void tow_ranges_remove(struct tow_ranges *ranges, struct tow_range *range);

/* Fills an empty index in constant time for each range. The ranges must come in strict order of
 * space and start, and nothing else may use the index until tow_ranges_end_load(). */
void tow_ranges_load(struct tow_ranges *ranges, struct tow_range *range);
void tow_ranges_end_load(struct tow_ranges *ranges);

/* Returns true to stop the search. It must not change the index. */
typedef bool (*tow_range_visit)(struct tow_range *range, void *arg);

/* These visit in order of space and start, and return the range that stopped them, or NULL. */
struct tow_range *tow_ranges_covering(const struct tow_ranges *ranges, uint64_t space,
                                      uint64_t start, uint64_t end, tow_range_visit visit,
                                      void *arg);
struct tow_range *tow_ranges_overlapping(const struct tow_ranges *ranges, uint64_t space,
                                         uint64_t start, uint64_t end, tow_range_visit visit,
                                         void *arg);
struct tow_range *tow_ranges_each(const struct tow_ranges *ranges, tow_range_visit visit,
                                  void *arg);

/* Each gives the first range that the matching search above would visit, or NULL. */
struct tow_range *tow_ranges_first(const struct tow_ranges *ranges);
struct tow_range *tow_ranges_first_overlapping(const struct tow_ranges *ranges, uint64_t space,
                                               uint64_t start, uint64_t end);
struct tow_range *tow_ranges_first_covering(const struct tow_ranges *ranges, uint64_t space,
                                            uint64_t start, uint64_t end);
