/* A catalog describes the tensors of one set, ours or a peer's. Once made, it does not change. */
#pragma once

#include "base/codec.h"
#include "base/error.h"
#include "towline/scope.h"
#include "towline/tensors.h"

#define TOW_NO_INDEX UINT32_MAX
#define TOW_ITEM_BYTES_MAX (64 * TOW_KIB)
#define TOW_TENSOR_BYTES_MAX (UINT64_C(1) << 44)

/* One tensor. */
struct tow_entry {
    const char *name, *dtype;
    const uint64_t *numbers; /* read them with the four functions below */
    uint64_t origin;         /* where in its area the element with all indices 0 is */
    uint32_t area;           /* in the set's scope; TOW_NO_INDEX if it has no element */
    uint32_t item_size;
    uint32_t tie;       /* the first entry with its area, which may be itself */
    uint32_t next_tied; /* the next one, or TOW_NO_INDEX */
    uint8_t rank;
    uint8_t type;             /* a tow_memory */
    bool writable, touchable; /* as in tow_area_info */
    bool may_overlap;         /* two of its elements may share a byte */
};

static inline const uint64_t *tow_entry_global(const struct tow_entry *entry)
{
    return entry->numbers;
}

static inline const uint64_t *tow_entry_offset(const struct tow_entry *entry)
{
    return entry->numbers + entry->rank;
}

static inline const uint64_t *tow_entry_shape(const struct tow_entry *entry)
{
    return entry->numbers + (size_t)2 * entry->rank;
}

/* In bytes. A dimension of size 1 has the stride 0, as have all of an empty tensor. */
static inline const int64_t *tow_entry_strides(const struct tow_entry *entry)
{
    return (const int64_t *)entry->numbers + (size_t)3 * entry->rank;
}

/* Starts zeroed. */
struct tow_catalog {
    struct tow_entry *entries;
    uint32_t count;
    uint32_t *by_name; /* the entries' indices, in the order of strcmp() */
    bool has_ties;

    /* What the entries point into: each one's name and dtype, and each one's numbers. */
    struct tow_writer texts, numbers;
    size_t capacity; /* of `entries` */
};

/* Checks a tensor and appends it. Its name must be unique, which only tow_catalog_finish() sees. */
tow_status tow_catalog_add(struct tow_catalog *catalog, const tow_tensor *tensor);

/* Ends the adding. Before this, the entries have no pointers. */
tow_status tow_catalog_finish(struct tow_catalog *catalog);

/* Once each entry with elements has its `area` and `origin`: checks those against the scope, and
 * fills in the rest. */
tow_status tow_catalog_bind(struct tow_catalog *catalog, const tow_scope *scope);

void tow_catalog_destroy(struct tow_catalog *catalog);

/* The index of the entry with this name, or TOW_NO_INDEX. `guess` is tried first. */
uint32_t tow_catalog_find(const struct tow_catalog *catalog, const char *name, uint32_t guess);

/* The tensor with some name, and those of the layer with that name. It starts as
 * tow_catalog_match() gives it. */
struct tow_match {
    uint32_t exact;
    uint32_t next, end; /* in `by_name` */
};

struct tow_match tow_catalog_match(const struct tow_catalog *catalog, const char *name);

/* Takes the index of the next entry that matches, or TOW_NO_INDEX. */
uint32_t tow_match_next(const struct tow_catalog *catalog, struct tow_match *match);

/* The bytes that an entry's elements take up, as an area of a scope. */
struct tow_footprint {
    uint64_t before; /* the bytes before the element with all indices 0 */
    uint64_t extent; /* from the first byte to the last */
    uint64_t length; /* of the block that is repeated */
    tow_repeat repeats[TOW_RANK_MAX];
    size_t repeat_count;
    bool may_overlap;
};

/* For an entry that has elements. Where its strides interleave, the bytes between them count too.
 */
void tow_entry_footprint(const struct tow_entry *entry, struct tow_footprint *footprint);

static inline bool tow_entry_is_empty(const struct tow_entry *entry)
{
    bool empty = false;
    for (size_t i = 0; i < entry->rank; i++)
        empty |= !tow_entry_shape(entry)[i];
    return empty;
}

/* Sets the last error to a sentence about a tensor, and evaluates to the status. */
#define tow_fail_tensor(status, name, format, ...)                                                 \
    tow_fail(status, "tensor \"%.200s\" " format, name, ##__VA_ARGS__)
