#ifndef TOW_BACKENDS_TCP_SOCKET_STREAM_H
#define TOW_BACKENDS_TCP_SOCKET_STREAM_H

#include "backends/common/stream.h"

extern const struct tow_stream_kind tow_socket_stream;

#endif
