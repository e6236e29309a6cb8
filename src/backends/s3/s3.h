/* Objects in a bucket of S3, or of a server that speaks its protocol. */
#pragma once

#include "spi/transport.h"

enum {
    TOW_S3_ID = 4
};

extern const struct tow_object_dialect tow_s3_dialect;
extern const struct tow_backend tow_s3_backend;
extern const struct tow_route tow_s3_route;
