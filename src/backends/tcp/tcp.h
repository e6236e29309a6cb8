#ifndef TOW_BACKENDS_TCP_TCP_H
#define TOW_BACKENDS_TCP_TCP_H

#include "spi/transport.h"

enum {
    TOW_TCP_ID = 2
};

extern const struct tow_backend tow_tcp_backend;
extern const struct tow_route tow_tcp_route;

#endif
