/* A stream through two rings in shared memory, one for each direction. The initiator passes the
 * memory over a Unix socket. That socket then serves as the doorbell, on which a byte wakes a
 * sleeping end, and it shows when the other end has gone. */
#pragma once

#include "engines/wire/stream.h"

extern const struct tow_stream_kind tow_ring_stream;
