#ifndef TOW_BACKENDS_UCX_UCX_H
#define TOW_BACKENDS_UCX_UCX_H

#include "backends/ucx/settings.h"
#include "spi/transport.h"

enum {
    TOW_UCX_ID = 5
};

extern const struct tow_backend tow_ucx_backend;
extern const struct tow_route tow_ucx_route;

#endif
