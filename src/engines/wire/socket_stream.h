#ifndef TOW_ENGINES_WIRE_SOCKET_STREAM_H
#define TOW_ENGINES_WIRE_SOCKET_STREAM_H

#include "engines/wire/stream.h"

extern const struct tow_stream_kind tow_socket_stream;

#endif
