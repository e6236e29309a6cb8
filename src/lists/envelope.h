/* NIXL's envelope: "nixlSerDes|", then fields made of a tag, a u64 length, bytes and "|". */
#pragma once

#include "base/codec.h"

TOW_PRIVATE void tow_envelope_begin(struct tow_writer *writer);
TOW_PRIVATE void tow_field_put(struct tow_writer *writer, const char *tag, const void *bytes,
                               size_t size);
TOW_PRIVATE void tow_field_put_text(struct tow_writer *writer, const char *tag, const char *text);
TOW_PRIVATE void tow_field_put_u64(struct tow_writer *writer, const char *tag, uint64_t value);

/* Starts a field that is written in pieces. Returns the offset that tow_field_close() takes. */
TOW_PRIVATE size_t tow_field_open(struct tow_writer *writer, const char *tag);
TOW_PRIVATE void tow_field_close(struct tow_writer *writer, size_t start);

/* These fail the reader on a mismatch. */
TOW_PRIVATE void tow_envelope_enter(struct tow_reader *reader);
TOW_PRIVATE struct tow_reader tow_field_get(struct tow_reader *reader, const char *tag);
TOW_PRIVATE void tow_field_get_exact(struct tow_reader *reader, const char *tag, void *bytes,
                                     size_t size);
TOW_PRIVATE uint64_t tow_field_get_u64(struct tow_reader *reader, const char *tag);
TOW_PRIVATE void tow_field_expect(struct tow_reader *reader, const char *tag, const char *text);
