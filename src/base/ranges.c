#include "base/ranges.h"

#include <stddef.h>

static bool pair_less(uint64_t space_a, uint64_t a, uint64_t space_b, uint64_t b)
{
    return space_a != space_b ? space_a < space_b : a < b;
}

static bool precedes(const struct tow_range *a, const struct tow_range *b)
{
    if (a->space == b->space && a->start == b->start)
        return (uintptr_t)a < (uintptr_t)b;
    return pair_less(a->space, a->start, b->space, b->start);
}

/* The node's address alone would not do: a table is freed in order of priority, and malloc then
 * hands the same addresses to ranges that arrive sorted. */
static uint64_t priority(const struct tow_range *range)
{
    uint64_t x = ((uintptr_t)range ^ range->start * UINT64_C(0xd6e8feb86659fd93)) *
                 UINT64_C(0x9e3779b97f4a7c15);
    return (x ^ (x >> 29)) * UINT64_C(0xbf58476d1ce4e5b9);
}

static void extend_reach(struct tow_range *node, const struct tow_range *child)
{
    if (child &&
        pair_less(node->reach_space, node->reach_end, child->reach_space, child->reach_end)) {
        node->reach_space = child->reach_space;
        node->reach_end = child->reach_end;
    }
}

static struct tow_range *refresh(struct tow_range *node)
{
    node->reach_space = node->space;
    node->reach_end = node->end;
    extend_reach(node, node->left);
    extend_reach(node, node->right);
    return node;
}

static void split(struct tow_range *node, const struct tow_range *at, struct tow_range **before,
                  struct tow_range **after)
{
    if (!node) {
        *before = *after = NULL;
        return;
    }
    if (precedes(node, at)) {
        *before = node;
        split(node->right, at, &node->right, after);
    } else {
        *after = node;
        split(node->left, at, before, &node->left);
    }
    refresh(node);
}

static struct tow_range *join(struct tow_range *before, struct tow_range *after)
{
    if (!before || !after)
        return before ? before : after;
    if (priority(before) > priority(after)) {
        before->right = join(before->right, after);
        return refresh(before);
    }
    after->left = join(before, after->left);
    return refresh(after);
}

void tow_ranges_insert(struct tow_ranges *ranges, struct tow_range *range)
{
    range->left = range->right = NULL;
    refresh(range);
    uint64_t rank = priority(range);
    struct tow_range **slot = &ranges->root;
    while (*slot && priority(*slot) > rank) {
        extend_reach(*slot, range);
        slot = precedes(range, *slot) ? &(*slot)->left : &(*slot)->right;
    }
    split(*slot, range, &range->left, &range->right);
    *slot = refresh(range);
}

/* During a load, the root is the lowest node of the tree's right edge, and there each `right`
 * points upward. This finishes the nodes of that edge up to a priority, and returns the highest. */
static struct tow_range *close_edge(struct tow_range **edge, uint64_t up_to)
{
    struct tow_range *below = NULL;
    while (*edge && priority(*edge) <= up_to) {
        struct tow_range *node = *edge;
        *edge = node->right;
        node->right = below;
        below = refresh(node);
    }
    return below;
}

void tow_ranges_load(struct tow_ranges *ranges, struct tow_range *range)
{
    range->left = close_edge(&ranges->root, priority(range));
    range->right = ranges->root;
    ranges->root = range;
}

void tow_ranges_end_load(struct tow_ranges *ranges)
{
    struct tow_range *edge = ranges->root;
    ranges->root = close_edge(&edge, UINT64_MAX);
}

static struct tow_range *without(struct tow_range *node, struct tow_range *range)
{
    if (node == range)
        return join(node->left, node->right);
    if (precedes(range, node))
        node->left = without(node->left, range);
    else
        node->right = without(node->right, range);
    return refresh(node);
}

void tow_ranges_remove(struct tow_ranges *ranges, struct tow_range *range)
{
    ranges->root = without(ranges->root, range);
}

/* Matches the ranges that start no later than one point and end no sooner than another. */
struct query {
    uint64_t start_space, start, end_space, end;
    tow_range_visit visit;
    void *arg;
};

static struct tow_range *search(struct tow_range *node, const struct query *query)
{
    for (; node; node = node->right) {
        if (pair_less(node->reach_space, node->reach_end, query->end_space, query->end))
            return NULL;
        struct tow_range *found = search(node->left, query);
        if (found || pair_less(query->start_space, query->start, node->space, node->start))
            return found;
        if (!pair_less(node->space, node->end, query->end_space, query->end) &&
            query->visit(node, query->arg))
            return node;
    }
    return NULL;
}

struct tow_range *tow_ranges_covering(const struct tow_ranges *ranges, uint64_t space,
                                      uint64_t start, uint64_t end, tow_range_visit visit,
                                      void *arg)
{
    return search(ranges->root, &(struct query){space, start, space, end, visit, arg});
}

struct tow_range *tow_ranges_overlapping(const struct tow_ranges *ranges, uint64_t space,
                                         uint64_t start, uint64_t end, tow_range_visit visit,
                                         void *arg)
{
    if (start >= end)
        return NULL;
    return tow_ranges_covering(ranges, space, end - 1, start + 1, visit, arg);
}

struct tow_range *tow_ranges_each(const struct tow_ranges *ranges, tow_range_visit visit, void *arg)
{
    return search(ranges->root, &(struct query){UINT64_MAX, UINT64_MAX, 0, 0, visit, arg});
}

static bool is_any(struct tow_range *range, void *unused)
{
    return true;
}

struct tow_range *tow_ranges_first(const struct tow_ranges *ranges)
{
    return tow_ranges_each(ranges, is_any, NULL);
}

struct tow_range *tow_ranges_first_overlapping(const struct tow_ranges *ranges, uint64_t space,
                                               uint64_t start, uint64_t end)
{
    return tow_ranges_overlapping(ranges, space, start, end, is_any, NULL);
}

struct tow_range *tow_ranges_first_covering(const struct tow_ranges *ranges, uint64_t space,
                                            uint64_t start, uint64_t end)
{
    return tow_ranges_covering(ranges, space, start, end, is_any, NULL);
}
