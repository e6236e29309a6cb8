/* The median of a benchmark's samples. */
#pragma once

#include "base/util.h"

static inline int compare_samples(const void *a, const void *b)
{
    return tow_compare({*(const uint64_t *)a, *(const uint64_t *)b});
}

/* It sorts the samples. */
static inline uint64_t median_of(uint64_t *samples, size_t count)
{
    qsort(samples, count, sizeof(*samples), compare_samples);
    return samples[count / 2];
}
