/* The text of an object store's requests, replies and settings. */
#pragma once

#include "base/codec.h"

/* Writes `text`, escaped for a URL. */
void tow_put_escaped(struct tow_writer *out, const char *text, bool keep_slashes);

/* The string in a writer whose last bytes came from tow_put_format(), which leaves a zero after
 * them. It is empty if the writer has failed. */
static inline const char *tow_text_of(const struct tow_writer *writer)
{
    return writer->data && !writer->failed ? (const char *)writer->data : "";
}

/* Writes two digits for each byte, and a terminator. */
void tow_hex_text(const uint8_t *bytes, size_t size, char *text);

/* Cuts blanks from both ends, in place. */
char *tow_trim(char *text);

/* Whether `text`, which may be NULL, has no control character, and so is safe in a header. */
bool tow_is_printable(const char *text);

/* Appends the file's bytes to `out`, and leaves a zero after them. Returns 0 or an errno, which is
 * EFBIG past `most` bytes. */
int tow_put_file(struct tow_writer *out, const char *path, size_t most);

/* Where to put the text of an XML element. Text that does not fit is cut. */
struct tow_xml_field {
    const char *name; /* NULL asks for the name of the root element */
    char *text;
    size_t room;
};

/* Fills the fields from the two levels under the root. An absent element leaves its field empty,
 * and all are empty unless the bytes are one whole XML document. */
void tow_xml_pick(const void *bytes, size_t size, const struct tow_xml_field *fields, size_t count);

/* Loads expat, which tow_xml_pick() needs. */
tow_status tow_xml_load(void);
