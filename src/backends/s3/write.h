/* A WRITE to S3: one PUT for each small object, and a multipart upload for each large object. */
#pragma once

#include "engines/objects/pool.h"

extern const struct tow_chore_kind tow_s3_writing;

/* Refuses a WRITE whose blocks do not make up whole objects within S3's limits. */
tow_status tow_s3_vet(const struct tow_plan *plan, tow_direction direction);
