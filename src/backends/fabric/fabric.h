#pragma once

#include "backends/fabric/settings.h"
#include "spi/transport.h"

#define TOW_FABRIC_DOMAIN_SUMMARY "peers anywhere, by libfabric"
#define TOW_FABRIC_ROUTE_SUMMARY "RDMA on AWS's EFA: libfabric's write and read"

enum {
    TOW_FABRIC_RANK = 7
};

extern const struct tow_backend tow_fabric_backend;
extern const struct tow_route tow_fabric_route;
