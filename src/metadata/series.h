/* A series holds records that are much alike. Each is written as its differences from the one
 * before: a u16 size, and for every eight bytes a mask of those that differ, followed by them. */
#pragma once

#include "base/codec.h"

/* Appends `record`, which then changes places with `last`, and so is left with room for the next.
 * Both start zeroed. A record of 64 KiB or more fails the writer. */
void tow_series_put(struct tow_writer *out, struct tow_writer *record, struct tow_writer *last);

/* Turns `record`, which starts zeroed, into the next one. If the bytes are malformed that fails the
 * reader, and if memory is short it fails `record`. */
void tow_series_get(struct tow_reader *in, struct tow_writer *record);
