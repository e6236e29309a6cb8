#pragma once

#include "engines/wire/stream.h"

/* The stream that sends its bytes on a socket as they are. */
extern const struct tow_stream_kind tow_socket_stream;
