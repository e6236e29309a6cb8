#include "tensors/order.h"

static tow_status take_parties(struct tow_order *order, tow_tensors *const *theirs, size_t count)
{
    if (count > TOW_SETS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a transfer has at most %d sets of peers", TOW_SETS_MAX);
    if (!(order->theirs = calloc(count + 1, sizeof(tow_tensors *))))
        return tow_fail_memory();
    for (size_t i = 0; i < count; i++) {
        if (!theirs[i] || !theirs[i]->is_attached || theirs[i]->agent != order->ours->agent)
            return tow_fail(TOW_ERR_INVALID, "set number %zu was not attached by this agent", i);
        if (theirs[i]->shelf && order->direction == TOW_WRITE)
            return tow_fail(TOW_ERR_DENIED, "the checkpoint \"%.200s\" can only be pulled from",
                            theirs[i]->location);
        tow_ref_get(&theirs[i]->ref);
        order->theirs[order->party_count++] = theirs[i];
    }
    return TOW_OK;
}

static tow_status choose(struct tow_order *order, const char *name)
{
    const struct tow_catalog *catalog = &order->ours->catalog;
    if (!name)
        return tow_fail(TOW_ERR_INVALID, "one of the names is NULL");
    struct tow_match match = tow_catalog_match(catalog, name);
    uint32_t index = tow_match_next(catalog, &match);
    if (index == TOW_NO_INDEX)
        return tow_fail(TOW_ERR_NOT_FOUND, "our set has no tensor or layer \"%.200s\"", name);
    for (; index != TOW_NO_INDEX; index = tow_match_next(catalog, &match))
        order->is_chosen[index] = true;
    return TOW_OK;
}

static tow_status take_names(struct tow_order *order, const tow_transfer_options *options)
{
    const struct tow_catalog *catalog = &order->ours->catalog;
    order->is_chosen = calloc((size_t)catalog->count + 1, sizeof(bool));
    order->roots = reallocarray(NULL, (size_t)catalog->count + 1, sizeof(uint32_t));
    tow_status status = order->is_chosen && order->roots ? TOW_OK : tow_fail_memory();
    if (status == TOW_OK && !options->names)
        memset(order->is_chosen, true, catalog->count);
    for (size_t i = 0; status == TOW_OK && options->names && i < options->name_count; i++)
        status = choose(order, options->names[i]);
    for (uint32_t root = 0; status == TOW_OK && root < catalog->count; root++) {
        uint32_t before = order->chosen_count;
        for (uint32_t i = root; catalog->entries[root].tie == root && i != TOW_NO_INDEX;
             i = catalog->entries[i].next_tied)
            order->chosen_count += order->is_chosen[i];
        if (order->chosen_count > before)
            order->roots[order->root_count++] = root;
    }
    return status;
}

static uint64_t destination(const struct tow_page_run *run, tow_direction direction)
{
    return direction == TOW_READ ? run->ours : run->theirs;
}

static int compare_runs(const void *a, const void *b, void *direction)
{
    return tow_compare(
        {destination(a, *(tow_direction *)direction), destination(b, *(tow_direction *)direction)});
}

/* Sorts single pages by their destination, and joins those that follow on both sides. */
static tow_status join_pages(struct tow_order *order, size_t count)
{
    struct tow_page_run *runs = order->pages;
    qsort_r(runs, count, sizeof(*runs), compare_runs, &order->direction);
    for (size_t i = 0; i < count; i++) {
        struct tow_page_run *last = order->page_count ? &runs[order->page_count - 1] : NULL;
        uint64_t page = destination(&runs[i], order->direction);
        if (last && page < destination(last, order->direction) + last->count)
            return tow_fail(TOW_ERR_INVALID, "page %lu would be written twice", page);
        if (last && runs[i].ours == last->ours + last->count &&
            runs[i].theirs == last->theirs + last->count)
            last->count++;
        else
            runs[order->page_count++] = runs[i];
    }
    return TOW_OK;
}

static tow_status take_pages(struct tow_order *order, const tow_pages_choice *pages)
{
    if (pages->count && (!pages->ours || !pages->theirs))
        return tow_fail(TOW_ERR_INVALID, "a list of pages is NULL");
    if (pages->count > TOW_BLOCKS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a transfer has at most %u pages", TOW_BLOCKS_MAX);
    order->has_pages = true;
    order->dimension = pages->dimension;
    if (!(order->pages = reallocarray(NULL, pages->count + 1, sizeof(*order->pages))))
        return tow_fail_memory();
    for (size_t i = 0; i < pages->count; i++) {
        order->pages[i] = (struct tow_page_run){pages->ours[i], pages->theirs[i], 1};
        order->page_ends[0] = tow_max(order->page_ends[0], order->pages[i].ours + 1);
        order->page_ends[1] = tow_max(order->page_ends[1], order->pages[i].theirs + 1);
    }
    return join_pages(order, pages->count);
}

tow_status tow_order_init(struct tow_order *order, tow_direction direction, tow_tensors *ours,
                          tow_tensors *const *theirs, size_t count,
                          const tow_transfer_options *options)
{
    static const tow_transfer_options defaults = {sizeof(defaults)};
    options = options ? options : &defaults;
    tow_ref_get(&ours->ref);
    order->ours = ours;
    if (options->size < sizeof(*options))
        return tow_fail(TOW_ERR_INVALID, "set options.size to sizeof(tow_transfer_options) first");
    if (direction != TOW_READ && direction != TOW_WRITE)
        return tow_fail(TOW_ERR_INVALID, "%d is neither TOW_READ nor TOW_WRITE", (int)direction);
    if (ours->is_attached)
        return tow_fail(TOW_ERR_INVALID, "our side of a transfer cannot be an attached set");
    order->direction = direction;
    order->casts = options->cast;
    tow_status status = take_parties(order, theirs, count);
    if (status == TOW_OK)
        status = take_names(order, options);
    return status == TOW_OK && options->pages ? take_pages(order, options->pages) : status;
}

void tow_order_destroy(struct tow_order *order)
{
    for (uint32_t i = 0; i < order->party_count; i++)
        tow_ref_put(&order->theirs[i]->ref);
    tow_ref_put(&order->ours->ref);
    free(order->theirs);
    free(order->is_chosen);
    free(order->roots);
    free(order->pages);
}
