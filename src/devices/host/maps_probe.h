/* Describes one mapping on a kernel without PROCMAP_QUERY, in a few system calls however many
 * mappings there are. Every answer comes from the kernel at the time of the question.
 *
 * | Question                  | How it is asked                                                  |
 * | Where does it start, end? | See maps_bounds.h                                                |
 * | Is it shared?             | mremap() duplicates only shared mappings                         |
 * | If so, of what?           | The duplicate is put so low that /proc/self/maps lists it first  |
 * | If not, is it a file's?   | /proc/PID/map_files has an entry that is named after its bounds  |
 * | And may it be written?    | futex() is asked for an atomic operation that changes no bit     |
 */
#pragma once

#include "devices/host/mapping.h"

/* Whether this system answers those questions as Linux does. The first call tries them out. It
 * needs the descriptor of maps_file.h. */
bool tow_probes_work(void);

/* Describes the mapping that holds `address`, and which probably reaches to `end`. If it is
 * private, the page at `address` is faulted in. `path` has room for PATH_MAX bytes. Returns
 * TOW_ERR_NOT_FOUND if nothing is mapped there, and TOW_ERR_UNSUPPORTED if it cannot tell; neither
 * sets the last error. With `glances` it answers as tow_maps_glance() may. */
tow_status tow_probe_mapping(uint64_t address, uint64_t end, bool glances,
                             struct tow_mapping *mapping, char *path);
