/* This process's mappings, as the kernel reports them: by PROCMAP_QUERY from Linux 6.11, before
 * that by probes (maps_probe.h), and as the last resort by the text of /proc/self/maps. */
#pragma once

#include "devices/host/mapping.h"

/* May answer from a snapshot, so keep one only for a batch of questions. */
struct tow_maps;

/* Opens the one descriptor that the process keeps, so that later questions need none. */
void tow_maps_prepare(void);

/* TOW_ERR_UNSUPPORTED if /proc is not there. */
tow_status tow_maps_open(struct tow_maps **maps);
void tow_maps_close(struct tow_maps *maps);

/* The mapping that holds the start of a range that the caller is about to use; its first page may
 * be faulted in. TOW_ERR_NOT_FOUND if nothing is mapped there. */
tow_status tow_maps_find(struct tow_maps *maps, uint64_t start, uint64_t end,
                         struct tow_mapping *mapping);

/* As tow_maps_find(), but quicker: it may give only the part of the mapping that the range covers,
 * and may leave open what backs private memory. */
tow_status tow_maps_glance(struct tow_maps *maps, uint64_t start, uint64_t end,
                           struct tow_mapping *mapping);

/* The mapping that holds `address`, or in a gap the next. It touches no page, and before Linux 6.11
 * it always reads the text. */
tow_status tow_maps_next(struct tow_maps *maps, uint64_t address, struct tow_mapping *mapping);

/* The mapping of a file that holds `address`, and that file's path in PATH_MAX bytes. */
tow_status tow_maps_find_file(uint64_t address, struct tow_mapping *mapping, char *path);

/* The path of the last shared mapping that this thread found, which is only a hint. */
const char *tow_maps_recent_path(void);
