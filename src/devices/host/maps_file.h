/* The file /proc/self/maps. Opening it costs more than several questions, and takes a descriptor
 * that may not be there. So the process keeps one. */
#pragma once

#include "base/codec.h"

/* Opens that descriptor unless it is open. TOW_ERR_UNSUPPORTED if /proc is not there. */
tow_status tow_maps_file_keep(void);

/* The kept descriptor, or -1. */
int tow_maps_file_fd(void);

/* Threads that read through it take turns, since they share its position. */
void tow_maps_file_lock(void);
void tow_maps_file_unlock(void);

/* Appends whole lines to `text`, at least as far as the first mapping that ends above `address`.
 * The time that this takes grows with the number of mappings before that one. */
tow_status tow_maps_file_read(uint64_t address, struct tow_writer *text);
