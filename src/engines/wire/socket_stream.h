#ifndef TOW_ENGINES_WIRE_SOCKET_STREAM_H
#define TOW_ENGINES_WIRE_SOCKET_STREAM_H

#include "engines/wire/stream.h"

/* The stream that sends its bytes on a socket as they are. */
extern const struct tow_stream_kind tow_socket_stream;

#endif
