#pragma once

#include "backends/ucx/settings.h"
#include "spi/transport.h"

extern const struct tow_backend tow_ucx_backend;
extern const struct tow_route tow_ucx_route;
