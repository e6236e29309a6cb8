#include "backends/s3/text.h"

#include "base/library.h"

#include <expat.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTION(name) __typeof__(XML_##name)(*(name)) // NOLINT(bugprone-macro-parentheses)
#define SYMBOL(name) "XML_" #name, offsetof(struct expat, name)

static struct expat {
    FUNCTION(ParserCreate);
    FUNCTION(SetUserData);
    FUNCTION(SetElementHandler);
    FUNCTION(SetCharacterDataHandler);
    FUNCTION(Parse);
    FUNCTION(ParserFree);
} expat;

tow_status tow_s3_load_parser(void)
{
    static const struct tow_symbol symbols[] = {{SYMBOL(ParserCreate)},
                                                {SYMBOL(SetUserData)},
                                                {SYMBOL(SetElementHandler)},
                                                {SYMBOL(SetCharacterDataHandler)},
                                                {SYMBOL(Parse)},
                                                {SYMBOL(ParserFree)}};
    static struct tow_library library = {
        NULL, {"libexpat.so.1"}, symbols, TOW_COUNT(symbols), &expat};
    return tow_library_load(&library);
}

static void put_text(struct tow_writer *out, const char *text, size_t size)
{
    tow_put(out, text, size);
    tow_put_u8(out, 0);
    out->size -= !out->failed;
}

void tow_s3_print(struct tow_writer *out, const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int size = vasprintf(&text, format, args);
    va_end(args);
    if (size < 0) {
        out->failed = true;
        return;
    }
    put_text(out, text, (size_t)size);
    free(text);
}

void tow_s3_put_escaped(struct tow_writer *out, const char *text, bool keep_slashes)
{
    static const char digits[] = "0123456789ABCDEF";
    for (; *text; text++) {
        uint8_t byte = (uint8_t)*text;
        bool letter = (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
        if (letter || strchr("0123456789-._~", byte) || (keep_slashes && byte == '/'))
            put_text(out, text, 1);
        else
            put_text(out, (char[]){'%', digits[byte >> 4], digits[byte & 15]}, 3);
    }
}

void tow_s3_put_xml(struct tow_writer *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&", *text))
            tow_s3_print(out, "&#%d;", *text);
        else
            put_text(out, text, 1);
    }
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
    char *field;
    size_t room;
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

bool tow_s3_parse_xml(const void *bytes, size_t size, struct tow_s3_document *document)
{
    /* A slow reply is kept alive with blanks, which XML forbids before its declaration. */
    const char *text = bytes;
    for (; size && (uint8_t)*text <= ' '; size--)
        text++;
    *document = (struct tow_s3_document){0};
    XML_Parser parser = size ? expat.ParserCreate(NULL) : NULL;
    if (!parser)
        return false;
    struct reading reading = {.document = document};
    expat.SetUserData(parser, &reading);
    expat.SetElementHandler(parser, open_element, close_element);
    expat.SetCharacterDataHandler(parser, add_characters);
    bool whole = expat.Parse(parser, text, (int)size, XML_TRUE) == XML_STATUS_OK;
    expat.ParserFree(parser);
    if (!whole)
        *document = (struct tow_s3_document){0};
    return whole;
}

/* strptime would want the month in the process's language. */
int64_t tow_s3_parse_date(const char *text)
{
    static const char months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    struct tm time = {0};
    const char *at = strchr(text, ',');
    at = at ? strptime(at + 1, " %d ", &time) : NULL;
    while (at && time.tm_mon < 12 && strncmp(at, months + 3 * time.tm_mon, 3) != 0)
        time.tm_mon++;
    return at && time.tm_mon < 12 && strptime(at + 3, " %Y %H:%M:%S", &time) ? timegm(&time) : 0;
}
