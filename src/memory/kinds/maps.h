/* This process's mappings, as the kernel reports them. */
#ifndef TOW_MEMORY_KINDS_MAPS_H
#define TOW_MEMORY_KINDS_MAPS_H

#include "towline/types.h"

/* Where a mapping's pages come from. */
enum tow_backing {
    TOW_BACKED_BY_MEMORY,     /* anonymous or a device's, so nothing can take them away */
    TOW_BACKED_BY_HUGE_PAGES, /* anonymous, but from the hugetlb pool, which may be empty */
    TOW_BACKED_BY_MEMFD,
    TOW_BACKED_BY_FILE
};

struct tow_mapping {
    uint64_t start, end;
    uint64_t device, inode, offset;
    bool readable, writable, shared, driver_owned;
    enum tow_backing backing;
};

/* May answer from a snapshot, so keep one only for a batch of questions. */
struct tow_maps;

/* Opens the one descriptor that the process keeps, so that later questions need none. */
void tow_maps_prepare(void);

/* TOW_ERR_UNSUPPORTED if /proc is not there. */
tow_status tow_maps_open(struct tow_maps **maps);
void tow_maps_close(struct tow_maps *maps);

/* TOW_ERR_NOT_FOUND if nothing is mapped there. `path` is NULL or has room for PATH_MAX bytes. */
tow_status tow_maps_find(struct tow_maps *maps, uint64_t address, struct tow_mapping *mapping,
                         char *path);

/* The same, but in a gap it gives the next mapping. */
tow_status tow_maps_next(struct tow_maps *maps, uint64_t address, struct tow_mapping *mapping);

#endif
