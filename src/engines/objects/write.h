/* A WRITE of objects: one PUT for each, or an upload in parts. */
#pragma once

#include "engines/objects/layout.h"
#include "engines/objects/pool.h"

extern const struct tow_chore_kind tow_object_writing;

/* For a backend's vet(). Refuses a WRITE that does not make up whole objects within `limits`. */
tow_status tow_object_vet(const struct tow_plan *plan, tow_direction direction,
                          const struct tow_object_limits *limits);
