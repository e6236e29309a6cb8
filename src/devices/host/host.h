#pragma once

#include "spi/device.h"

extern const struct tow_device tow_host_device;
