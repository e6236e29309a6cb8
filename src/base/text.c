#include "base/codec.h"

#include <stdarg.h>

void tow_put_format(struct tow_writer *writer, const char *format, ...)
{
    for (size_t need = 256; !writer->failed;) {
        writer->failed = !tow_grow(&writer->data, &writer->capacity, writer->size + need, 1);
        if (writer->failed)
            return;
        va_list arguments;
        va_start(arguments, format);
        size_t size =
            (size_t)vsnprintf((char *)writer->data + writer->size, need, format, arguments);
        va_end(arguments);
        if (size < need) {
            writer->size += size;
            return;
        }
        need = size + 1;
    }
}

/* The bytes of the well-formed UTF-8 character at `text`, or 0. */
static size_t character_size(const uint8_t *text)
{
    if (text[0] < 0x80)
        return 1;
    size_t size = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    uint32_t code = text[0] & (0xffu >> (size + 1));
    for (size_t i = 1; i < size; i++) {
        if (text[i] >> 6 != 2)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    uint32_t least = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;
    bool good = text[0] >= 0xc0 && text[0] < 0xf8 && code >= least && code <= 0x10ffff;
    return good && (code < 0xd800 || code > 0xdfff) ? size : 0;
}

void tow_put_quoted(struct tow_writer *writer, const char *text)
{
    tow_put_u8(writer, '"');
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        size_t size = character_size(at);
        if (*at == '"' || *at == '\\' || *at == '\n')
            tow_put(writer, (uint8_t[]){'\\', *at == '\n' ? 'n' : *at}, 2);
        else if (!size || *at < ' ')
            tow_put(writer, "\xef\xbf\xbd", 3);
        else
            tow_put(writer, at, size);
        at += size ? size : 1;
    }
    tow_put_u8(writer, '"');
}
