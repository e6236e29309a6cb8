#ifndef TOW_BACKENDS_SELF_SELF_H
#define TOW_BACKENDS_SELF_SELF_H

#include "spi/transport.h"

enum {
    TOW_SELF_ID = 0
};

extern const struct tow_backend tow_self_backend;
extern const struct tow_route tow_self_route;

#endif
