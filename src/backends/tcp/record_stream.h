#ifndef TOW_BACKENDS_TCP_RECORD_STREAM_H
#define TOW_BACKENDS_TCP_RECORD_STREAM_H

#include "engines/wire/stream.h"
#include "net/records.h"

/* Takes over `records`, and unless it fails their socket too. */
tow_status tow_record_stream_open(struct tow_records *records, struct tow_stream **stream);

#endif
