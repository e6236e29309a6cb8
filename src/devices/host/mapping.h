/* One of this process's mappings. */
#pragma once

#include "towline/types.h"

/* Where a mapping's pages come from. */
enum tow_backing {
    TOW_BACKED_BY_MEMORY,     /* anonymous or a device's, so nothing can take them away */
    TOW_BACKED_BY_HUGE_PAGES, /* anonymous, but from the hugetlb pool, which may be empty */
    TOW_BACKED_BY_MEMFD,
    TOW_BACKED_BY_FILE,
    TOW_BACKED_BY_UNKNOWN /* it is private, and nobody has asked whether it is a file's */
};

struct tow_mapping {
    uint64_t start, end;
    uint64_t device, inode, offset; /* may be 0 for a private mapping that is backed by a file */
    bool readable, writable, shared, driver_owned;
    bool anonymous; /* private, and no file's */
    enum tow_backing backing;
};

/* Sets `driver_owned` and `backing` from the other fields and the kernel's name for the mapping. */
void tow_mapping_classify(struct tow_mapping *mapping, const char *path);

/* Parses a line of /proc/self/maps that lacks its newline. Returns the path within it. */
const char *tow_mapping_parse(const char *line, struct tow_mapping *mapping);
