/* The text of S3's requests and replies. */
#pragma once

#include "base/codec.h"

enum {
    TOW_S3_KEY_MAX = 1024 /* bytes in the key of an object */
};

/* Writes at most TOW_S3_KEY_MAX bytes of `text`, escaped for a URL. More fail the writer. */
void tow_s3_put_escaped(struct tow_writer *out, const char *text, bool keep_slashes);

/* The string in a writer whose last bytes came from tow_put_format(), which leaves a zero after
 * them. It is empty if the writer has failed. */
static inline const char *tow_s3_text(const struct tow_writer *writer)
{
    return writer->data && !writer->failed ? (const char *)writer->data : "";
}

/* Writes two digits for each byte, and a terminator. */
void tow_s3_hex(const uint8_t *bytes, size_t size, char *text);

/* Cuts blanks from both ends, in place. */
char *tow_s3_trim(char *text);

/* What matters in a reply's XML: the name of its root element, and the text of three elements under
 * that. An element that is absent leaves its field empty. */
struct tow_s3_document {
    char root[64], code[64], message[256], upload_id[1024];
};

/* Leaves `document` empty unless the bytes are one whole XML document. */
void tow_s3_parse_xml(const void *bytes, size_t size, struct tow_s3_document *document);

/* Loads expat, which tow_s3_parse_xml() needs. */
tow_status tow_s3_load_parser(void);
