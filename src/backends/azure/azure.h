/* Blobs in an account of Azure Storage. A blob is named "az://container/name". */
#pragma once

#include "spi/transport.h"

#define TOW_AZURE_PREFIX "az://"

enum {
    TOW_AZURE_ID = 8
};

extern const struct tow_backend tow_azure_backend;
extern const struct tow_route tow_azure_route;
