/* Finding out whether a part of a file is in the page cache. */
#pragma once

#include "base/util.h"
#include "towline/scope.h"

/* For a smaller read, the answer is not worth its cost. */
#define TOW_PROBE_BYTES (256 * TOW_KIB)

/* Whether a few samples show that the page cache lacks some of these rows. False if there is no
 * telling, as on NFS. */
bool tow_probe_is_cold(const char *path, const tow_rows *rows, size_t count);

/* Whether the process can spare a descriptor that would only add speed. */
bool tow_probe_has_descriptors(void);
