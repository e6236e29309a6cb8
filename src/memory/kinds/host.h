#ifndef TOW_MEMORY_KINDS_HOST_H
#define TOW_MEMORY_KINDS_HOST_H

#include "spi/kind.h"

extern const struct tow_kind tow_host_kind;

#endif
