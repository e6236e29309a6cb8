#include "engines/objects/text.h"

#include "base/library.h"
#include "base/os.h"

#include <aws/common/encoding.h>
#include <aws/common/uri.h>
#include <expat.h>
#include <fcntl.h>
#include <unistd.h>

#define FUNCTIONS(X)                                                                               \
    X(ParserCreate)                                                                                \
    X(SetUserData) X(SetElementHandler) X(SetCharacterDataHandler) X(Parse) X(ParserFree)
#define POINTER(name) __typeof__(XML_##name) *(name);
#define SYMBOL(name) {"XML_" #name, offsetof(struct expat, name)},

static struct expat {
    FUNCTIONS(POINTER)
} expat;

tow_status tow_xml_load(void)
{
    static const struct tow_symbol symbols[] = {FUNCTIONS(SYMBOL)};
    static struct tow_library library = {
        NULL, {"libexpat.so.1"}, symbols, TOW_COUNT(symbols), &expat};
    return tow_library_load(&library);
}

void tow_put_escaped(struct tow_writer *out, const char *text, bool keep_slashes)
{
    char escaped[3 * 256];
    struct aws_byte_cursor rest = aws_byte_cursor_from_c_str(text);
    do {
        struct aws_byte_cursor from = aws_byte_cursor_advance(&rest, tow_min(rest.len, 256));
        struct aws_byte_buf to = aws_byte_buf_from_empty_array(escaped, sizeof(escaped));
        to.allocator = aws_default_allocator(); /* required, but unused while the result fits */
        out->failed |= keep_slashes ? aws_byte_buf_append_encoding_uri_path(&to, &from)
                                    : aws_byte_buf_append_encoding_uri_param(&to, &from);
        tow_put_format(out, "%.*s", (int)to.len, escaped);
    } while (rest.len);
}

void tow_hex_text(const uint8_t *bytes, size_t size, char *text)
{
    struct aws_byte_cursor from = aws_byte_cursor_from_array(bytes, size);
    struct aws_byte_buf to = aws_byte_buf_from_empty_array(text, 2 * size + 1);
    aws_hex_encode(&from, &to);
    text[2 * size] = '\0';
}

char *tow_trim(char *text)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    for (size_t size = strlen(text); size && strchr(blanks, text[size - 1]);)
        text[--size] = '\0';
    return text;
}

bool tow_is_printable(const char *text)
{
    for (; text && *text; text++) {
        if ((uint8_t)*text < ' ')
            return false;
    }
    return true;
}

int tow_put_file(struct tow_writer *out, const char *path, size_t most)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY), error = fd < 0 ? errno : 0;
    char piece[4096];
    for (ssize_t got; !error && (got = read(fd, piece, sizeof(piece))) != 0;) {
        if (got < 0 && errno != EINTR)
            error = errno;
        else if (got > 0)
            tow_put(out, piece, (size_t)got);
        error = out->failed ? ENOMEM : out->size > most ? EFBIG : error;
    }
    tow_close(&fd);
    tow_put_format(out, "%s", "");
    return !error && out->failed ? ENOMEM : error;
}

struct reading {
    const struct tow_xml_field *fields, *end;
    const struct tow_xml_field *open; /* that the current element fills, or NULL */
    unsigned depth;
};

static void open_element(void *arg, const char *name, const char **attributes)
{
    struct reading *reading = arg;
    unsigned depth = ++reading->depth;
    reading->open = NULL;
    for (const struct tow_xml_field *field = reading->fields; field < reading->end; field++) {
        if (depth == 1 && !field->name)
            tow_text_copy(field->text, field->room, name);
        else if ((depth == 2 || depth == 3) && field->name && strcmp(name, field->name) == 0)
            reading->open = field;
    }
}

static void close_element(void *arg, const char *name)
{
    struct reading *reading = arg;
    reading->depth--;
    reading->open = NULL;
}

static void add_characters(void *arg, const char *text, int size)
{
    const struct tow_xml_field *field = ((struct reading *)arg)->open;
    if (!field)
        return;
    size_t used = strlen(field->text);
    snprintf(field->text + used, field->room - used, "%.*s", size, text);
}

static void empty(const struct tow_xml_field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        *fields[i].text = '\0';
}

void tow_xml_pick(const void *bytes, size_t size, const struct tow_xml_field *fields, size_t count)
{
    /* A slow reply is kept alive with blanks, which XML forbids before its declaration. */
    const char *text = bytes;
    for (; size && (uint8_t)*text <= ' '; size--)
        text++;
    empty(fields, count);
    XML_Parser parser = size ? expat.ParserCreate(NULL) : NULL;
    if (!parser)
        return;
    struct reading reading = {fields, fields + count};
    expat.SetUserData(parser, &reading);
    expat.SetElementHandler(parser, open_element, close_element);
    expat.SetCharacterDataHandler(parser, add_characters);
    if (expat.Parse(parser, text, (int)size, XML_TRUE) != XML_STATUS_OK)
        empty(fields, count);
    expat.ParserFree(parser);
}
