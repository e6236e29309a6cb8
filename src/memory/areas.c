#include "memory/areas.h"

tow_status tow_area_measure(const tow_area *area, tow_block *bounds)
{
    if (area->type != TOW_MEM_HOST && area->type != TOW_MEM_CUDA)
        return tow_fail(TOW_ERR_INVALID, "an area is host or GPU memory");
    if (area->repeat_count > TOW_REPEATS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "an area has at most %d repeats", TOW_REPEATS_MAX);
    if (area->repeat_count && !area->repeats)
        return tow_fail(TOW_ERR_INVALID, "the area's repeats are NULL");
    *bounds = area->block;
    for (size_t i = 0; bounds->length && i < area->repeat_count; i++) {
        tow_repeat repeat = area->repeats[i];
        uint64_t to_last;
        if (!repeat.count || repeat.stride < bounds->length)
            return tow_fail(TOW_ERR_INVALID, "repeat %zu is empty, or its copies overlap", i);
        if (__builtin_mul_overflow(repeat.stride, repeat.count - 1, &to_last) ||
            __builtin_add_overflow(bounds->length, to_last, &bounds->length))
            return tow_fail(TOW_ERR_INVALID, "its end overflows");
    }
    return TOW_OK;
}

tow_status tow_area_pattern(const tow_area *area, struct tow_pattern **out)
{
    const tow_repeat *repeats = area->repeats;
    size_t count = area->repeat_count;
    uint64_t length = area->block.length;
    for (; count && repeats->stride == length; count--)
        length *= repeats++->count;
    if (!count)
        return TOW_OK;
    size_t size = count * sizeof(*repeats);
    struct tow_pattern *pattern = *out = malloc(sizeof(*pattern) + size);
    if (!pattern)
        return tow_fail_memory();
    pattern->length = length;
    pattern->count = count;
    memcpy(pattern->repeats, repeats, size);
    return TOW_OK;
}

tow_status tow_areas_adoptable(const tow_area *areas, size_t count, struct tow_runs **blocks)
{
    struct tow_runs *runs = tow_runs_create();
    if (!runs)
        return tow_fail_memory();
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = tow_area_is_adoptable(&areas[i]) ? tow_runs_add(runs, &areas[i].block, 1) : TOW_OK;
    if (status == TOW_OK)
        *blocks = runs;
    else
        tow_ref_put(&runs->ref);
    return status;
}
