/* Turning the location that a user gives into the file at which a checkpoint starts. */
#pragma once

#include "tensors/checkpoint/shelf.h"

/* Sets the type and the bucket of an empty shelf, and opens on it an index or the only file. */
tow_status tow_location_open(struct tow_shelf *shelf, const char *location);

/* Whether that file is an index. */
bool tow_location_is_index(const struct tow_shelf *shelf);
