#include "tensors/holders.h"

#include "tensors/convert.h"

#define UNWANTED (TOW_NO_INDEX - 1)

static bool add(struct tow_holders *holders, uint32_t ours, uint32_t theirs,
                struct tow_holding parties)
{
    if (holders->count == holders->capacity &&
        (holders->count >= UNWANTED ||
         !tow_grow(&holders->at, &holders->capacity, holders->count + 1, sizeof(*holders->at))))
        return false;
    holders->at[holders->count] =
        (struct tow_holding){theirs, parties.party, parties.end, holders->first[ours]};
    holders->first[ours] = (uint32_t)holders->count++;
    return true;
}

/* Two sets mostly list their names in the same order, so each search guesses the next. */
static bool match_theirs(struct tow_holders *holders, const struct tow_order *order,
                         struct tow_holding parties)
{
    const struct tow_catalog *theirs = &order->theirs[parties.party]->catalog;
    for (uint32_t i = 0, guess = 0; i < theirs->count; i++) {
        uint32_t ours = tow_catalog_find(&order->ours->catalog, theirs->entries[i].name, guess);
        if (ours == TOW_NO_INDEX)
            continue;
        guess = ours + 1;
        if (holders->first[ours] != UNWANTED && !add(holders, ours, i, parties))
            return false;
    }
    return true;
}

/* As match_theirs(), for parties that have more tensors than the order. */
static bool match_ours(struct tow_holders *holders, const struct tow_order *order,
                       struct tow_holding parties)
{
    const struct tow_catalog *theirs = &order->theirs[parties.party]->catalog;
    for (uint32_t i = 0, guess = 0; i < order->root_count; i++) {
        for (uint32_t ours = order->roots[i]; ours != TOW_NO_INDEX;
             ours = tow_order_entry(order, ours)->next_tied) {
            uint32_t found = tow_catalog_find(theirs, tow_order_entry(order, ours)->name, guess);
            if (found == TOW_NO_INDEX)
                continue;
            guess = found + 1;
            if (!add(holders, ours, found, parties))
                return false;
        }
    }
    return true;
}

/* Whether two parties list the same names. It is not worth finding out for a few of many. */
static bool are_alike(const struct tow_order *order, uint32_t one, uint32_t other)
{
    const struct tow_catalog *a = &order->theirs[one]->catalog, *b = &order->theirs[other]->catalog;
    return a->count && a->count / 16 <= order->root_count && a->texts.size == b->texts.size &&
           memcmp(a->texts.data, b->texts.data, a->texts.size) == 0;
}

tow_status tow_holders_find(struct tow_holders *holders, const struct tow_order *order)
{
    uint32_t count = order->ours->catalog.count;
    if (!(holders->first = reallocarray(NULL, (size_t)count + 1, sizeof(uint32_t))))
        return tow_fail_memory();
    for (uint32_t i = 0; i < count; i++)
        holders->first[i] = UNWANTED;
    for (uint32_t i = 0; i < order->root_count; i++) {
        for (uint32_t ours = order->roots[i]; ours != TOW_NO_INDEX;
             ours = tow_order_entry(order, ours)->next_tied)
            holders->first[ours] = TOW_NO_INDEX;
    }
    for (struct tow_holding parties = {.party = order->party_count}; parties.party;) {
        parties.end = parties.party--;
        while (parties.party && are_alike(order, parties.party - 1, parties.end - 1))
            parties.party--;
        bool has_more = order->theirs[parties.party]->catalog.count > order->root_count;
        if (!(has_more ? match_ours : match_theirs)(holders, order, parties))
            return tow_fail_memory();
    }
    return TOW_OK;
}

void tow_holders_destroy(struct tow_holders *holders)
{
    free(holders->first);
    free(holders->at);
}

enum {
    SHAPE_TEXT = 128
};

static const char *shape_text(const struct tow_entry *entry, char text[SHAPE_TEXT])
{
    text[0] = '\0';
    for (size_t i = 0, used = 0; i < entry->rank && used < SHAPE_TEXT; i++)
        used += (size_t)snprintf(text + used, SHAPE_TEXT - used, "%s%lu", i ? ", " : "",
                                 tow_entry_global(entry)[i]);
    return text;
}

/* `side` is 0 for our entry and 1 for a party's, and `set` is the one that has it. */
static tow_status check_side(const struct tow_order *order, const struct tow_entry *entry, int side,
                             const tow_tensors *set)
{
    size_t dimension = tow_order_dimension(order, entry);
    if (order->has_pages && order->page_ends[side] > tow_entry_global(entry)[dimension])
        return tow_fail_tensor(
            TOW_ERR_INVALID, entry->name, "has %lu pages at \"%.100s\", and so no page %lu",
            tow_entry_global(entry)[dimension], tow_tensors_owner(set), order->page_ends[side] - 1);
    if (side != (order->direction == TOW_WRITE) || entry->area == TOW_NO_INDEX)
        return TOW_OK;
    if (!entry->writable)
        return tow_fail_tensor(TOW_ERR_DENIED, entry->name, "is read-only at \"%.100s\"%s",
                               tow_tensors_owner(set),
                               side ? ", or was not shared to be written" : "");
    if (entry->may_overlap)
        return tow_fail_tensor(TOW_ERR_INVALID, entry->name,
                               "cannot be written, as its elements overlap at \"%.100s\"",
                               tow_tensors_owner(set));
    return TOW_OK;
}

tow_status tow_check_ours(const struct tow_order *order, const struct tow_entry *ours)
{
    if (order->has_pages && tow_order_dimension(order, ours) >= ours->rank)
        return tow_fail_tensor(TOW_ERR_INVALID, ours->name, "has no dimension %d for the pages",
                               order->dimension);
    return check_side(order, ours, 0, order->ours);
}

tow_status tow_check_holder(const struct tow_order *order, const struct tow_entry *ours,
                            const struct tow_holder *holder, bool *casts)
{
    const struct tow_entry *theirs = holder->entry;
    bool differs = theirs->rank != ours->rank;
    for (size_t i = 0, paged = tow_order_dimension(order, ours); !differs && i < ours->rank; i++)
        differs = i != paged && tow_entry_global(theirs)[i] != tow_entry_global(ours)[i];
    char here[SHAPE_TEXT], there[SHAPE_TEXT];
    if (differs)
        return tow_fail_tensor(TOW_ERR_MISMATCH, ours->name,
                               "has the global shape (%s) here, and (%s) at \"%.100s\"",
                               shape_text(ours, here), shape_text(theirs, there),
                               tow_order_owner(order, holder->party));
    *casts = !tow_dtypes_agree(ours, theirs);
    bool could_cast = *casts && tow_dtype_casts(ours) && tow_dtype_casts(theirs);
    if (*casts && !(could_cast && order->casts))
        return tow_fail_tensor(TOW_ERR_MISMATCH, ours->name,
                               "is %.60s here, and %.60s at \"%.100s\"%s", ours->dtype,
                               theirs->dtype, tow_order_owner(order, holder->party),
                               could_cast     ? "; ask for a cast if that is meant"
                               : order->casts ? "; only float32, bfloat16 and float16 are cast"
                                              : "");
    return check_side(order, theirs, 1, order->theirs[holder->party]);
}
