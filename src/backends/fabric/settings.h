/* The fabric backend's id and settings. A build without libfabric has them too. */
#pragma once

#include "base/settings.h"

enum {
    TOW_FABRIC_ID = 7
};

struct tow_fabric_settings {
    bool is_wanted;     /* `auto` takes the route on any usable provider, and not only on EFA */
    uint64_t host_gbps; /* the most bandwidth of NICs for one region of host memory, or 0 */
};

extern const struct tow_known_setting tow_fabric_known_settings[2];

#define TOW_FABRIC_SETTINGS                                                                        \
    {                                                                                              \
        tow_fabric_known_settings, TOW_COUNT(tow_fabric_known_settings),                           \
            sizeof(struct tow_fabric_settings)                                                     \
    }
