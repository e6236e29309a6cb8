/* The text of S3's requests and replies. */
#ifndef TOW_BACKENDS_S3_TEXT_H
#define TOW_BACKENDS_S3_TEXT_H

#include "base/codec.h"
#include "base/util.h"

/* These keep a terminator after the writer's last byte. */
void tow_s3_print(struct tow_writer *out, const char *format, ...) TOW_PRINTF(2, 3);
void tow_s3_put_escaped(struct tow_writer *out, const char *text, bool keep_slashes);
void tow_s3_put_xml(struct tow_writer *out, const char *text);

static inline const char *tow_s3_text(const struct tow_writer *writer)
{
    return writer->data && !writer->failed ? (const char *)writer->data : "";
}

/* Cuts blanks from both ends, in place. */
char *tow_s3_trim(char *text);

/* What matters in any reply. A field that is absent is empty. */
struct tow_s3_document {
    char root[64], code[64], message[256], upload_id[1024];
};

/* False, with an empty document, unless the bytes are one whole XML document. */
bool tow_s3_parse_xml(const void *bytes, size_t size, struct tow_s3_document *document);

/* Seconds since 1970 for an HTTP date, or 0. */
int64_t tow_s3_parse_date(const char *text);

/* Loads expat, which reading a document needs. */
tow_status tow_s3_load_parser(void);

#endif
