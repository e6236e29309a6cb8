#include "backends/s3/text.h"

#include "base/library.h"

#include <aws/common/encoding.h>
#include <aws/common/uri.h>
#include <expat.h>

#define FUNCTIONS(X)                                                                               \
    X(ParserCreate)                                                                                \
    X(SetUserData) X(SetElementHandler) X(SetCharacterDataHandler) X(Parse) X(ParserFree)
#define POINTER(name) __typeof__(XML_##name) *(name);
#define SYMBOL(name) {"XML_" #name, offsetof(struct expat, name)},

static struct expat {
    FUNCTIONS(POINTER)
} expat;

tow_status tow_s3_load_parser(void)
{
    static const struct tow_symbol symbols[] = {FUNCTIONS(SYMBOL)};
    static struct tow_library library = {
        NULL, {"libexpat.so.1"}, symbols, TOW_COUNT(symbols), &expat};
    return tow_library_load(&library);
}

void tow_s3_put_escaped(struct tow_writer *out, const char *text, bool keep_slashes)
{
    char escaped[3 * TOW_S3_KEY_MAX];
    struct aws_byte_cursor from = aws_byte_cursor_from_c_str(text);
    struct aws_byte_buf to = aws_byte_buf_from_empty_array(escaped, sizeof(escaped));
    to.allocator = aws_default_allocator(); /* required, but unused while the result fits */
    out->failed |= from.len > TOW_S3_KEY_MAX ||
                   (keep_slashes ? aws_byte_buf_append_encoding_uri_path(&to, &from)
                                 : aws_byte_buf_append_encoding_uri_param(&to, &from));
    tow_put_format(out, "%.*s", (int)to.len, escaped);
}

void tow_s3_hex(const uint8_t *bytes, size_t size, char *text)
{
    struct aws_byte_cursor from = aws_byte_cursor_from_array(bytes, size);
    struct aws_byte_buf to = aws_byte_buf_from_empty_array(text, 2 * size + 1);
    aws_hex_encode(&from, &to);
    text[2 * size] = '\0';
}

char *tow_s3_trim(char *text)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    for (size_t size = strlen(text); size && strchr(blanks, text[size - 1]);)
        text[--size] = '\0';
    return text;
}

struct reading {
    struct tow_s3_document *document;
    unsigned depth;
    char *field; /* of the document, that the open element fills; or NULL */
    size_t room; /* the size of `field` */
};

static void open_element(void *arg, const char *name, const char **attributes)
{
    struct reading *reading = arg;
    struct tow_s3_document *document = reading->document;
    const struct {
        const char *name;
        char *field;
        size_t room;
    } fields[] = {
        {"Code", document->code, sizeof(document->code)},
        {"Message", document->message, sizeof(document->message)},
        {"UploadId", document->upload_id, sizeof(document->upload_id)},
    };
    reading->field = NULL;
    if (++reading->depth == 1)
        tow_text_copy(document->root, sizeof(document->root), name);
    for (size_t i = 0; reading->depth == 2 && i < TOW_COUNT(fields); i++) {
        if (strcmp(name, fields[i].name) == 0) {
            reading->field = fields[i].field;
            reading->room = fields[i].room;
        }
    }
}

static void close_element(void *arg, const char *name)
{
    struct reading *reading = arg;
    reading->depth--;
    reading->field = NULL;
}

static void add_characters(void *arg, const char *text, int size)
{
    struct reading *reading = arg;
    if (!reading->field)
        return;
    size_t used = strlen(reading->field);
    snprintf(reading->field + used, reading->room - used, "%.*s", size, text);
}

void tow_s3_parse_xml(const void *bytes, size_t size, struct tow_s3_document *document)
{
    /* A slow reply is kept alive with blanks, which XML forbids before its declaration. */
    const char *text = bytes;
    for (; size && (uint8_t)*text <= ' '; size--)
        text++;
    *document = (struct tow_s3_document){0};
    XML_Parser parser = size ? expat.ParserCreate(NULL) : NULL;
    if (!parser)
        return;
    struct reading reading = {.document = document};
    expat.SetUserData(parser, &reading);
    expat.SetElementHandler(parser, open_element, close_element);
    expat.SetCharacterDataHandler(parser, add_characters);
    if (expat.Parse(parser, text, (int)size, XML_TRUE) != XML_STATUS_OK)
        *document = (struct tow_s3_document){0};
    expat.ParserFree(parser);
}
