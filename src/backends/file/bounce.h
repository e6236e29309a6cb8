/* The aligned buffer through which a thread moves what O_DIRECT cannot reach. Each thread keeps its
 * own until it ends, since a new one for each I/O would cost a fault for each of its pages. */
#pragma once

#include "base/util.h"

/* A buffer of more than this is a huge page, which a device takes as one segment and not hundreds.
 */
#define TOW_BOUNCE_LARGE (512 * TOW_KIB)

/* Gives this thread's buffer, with at least `size` bytes at a multiple of `unit`, which is a power
 * of two. Returns NULL with errno set if memory is short. */
char *tow_bounce_buffer(size_t size, size_t unit);
