#ifndef TOW_DEVICES_HOST_HOST_H
#define TOW_DEVICES_HOST_HOST_H

#include "spi/device.h"

extern const struct tow_device tow_host_device;

#endif
