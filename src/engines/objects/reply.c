#include "engines/objects/reply.h"

#include "engines/objects/text.h"

#include <strings.h>

/* Reads digits and the byte after them, which must be `end`. After a failure `*text` is empty. */
static uint64_t take_number(const char **text, char end)
{
    size_t digits = strspn(*text, "0123456789");
    bool good = digits && digits <= 18 && (*text)[digits] == end;
    uint64_t number = good ? strtoull(*text, NULL, 10) : TOW_OBJECT_UNKNOWN;
    *text = good && end ? *text + digits + 1 : "";
    return number;
}

static void keep_text(struct tow_object_reply *reply, const struct tow_object_headers *names,
                      const char *name, const char *value)
{
    const struct tow_xml_field fields[] = {
        {"etag", reply->etag, sizeof(reply->etag)},
        {names->mark, reply->mark, sizeof(reply->mark)},
        {names->stored_crc, reply->stored_crc, sizeof(reply->stored_crc)},
        {names->crc, reply->crc, sizeof(reply->crc)},
        {names->region, reply->region, sizeof(reply->region)},
        {names->code, reply->code, sizeof(reply->code)},
    };
    for (size_t i = 0; i < TOW_COUNT(fields); i++) {
        if (fields[i].name && strcasecmp(name, fields[i].name) == 0)
            tow_text_copy(fields[i].text, fields[i].room, value);
    }
}

void tow_object_reply_add_header(struct tow_object_reply *reply,
                                 const struct tow_object_headers *names, const char *bytes,
                                 size_t size)
{
    char line[512];
    snprintf(line, sizeof(line), "%.*s", (int)tow_min(size, sizeof(line) - 1), bytes);
    if (strncmp(line, "HTTP/", 5) == 0) {
        *reply = (struct tow_object_reply){.status = strtoul(line + strcspn(line, " "), NULL, 10)};
        reply->length = reply->first = reply->last = reply->total = TOW_OBJECT_UNKNOWN;
        return;
    }
    char *colon = strchr(line, ':');
    if (!colon)
        return;
    *colon = '\0';
    const char *value = tow_trim(colon + 1);
    if (strcasecmp(line, "content-length") == 0) {
        reply->length = take_number(&value, '\0');
    } else if (strcasecmp(line, "content-range") == 0 && strncasecmp(value, "bytes ", 6) == 0) {
        value += 6;
        reply->first = take_number(&value, '-');
        reply->last = take_number(&value, '/');
        reply->total = take_number(&value, '\0');
    } else if (strcasecmp(line, "last-modified") == 0) {
        time_t date = tow_curl.getdate(value, NULL);
        reply->modified = date < 0 ? 0 : date;
    } else {
        keep_text(reply, names, line, value);
    }
}

void tow_object_reply_add_document(struct tow_object_reply *reply, const void *bytes, size_t size)
{
    char code[sizeof(reply->code)], region[sizeof(reply->region)];
    const struct tow_xml_field fields[] = {
        {NULL, reply->root, sizeof(reply->root)},
        {"Code", code, sizeof(code)},
        {"Region", region, sizeof(region)},
        {"Message", reply->message, sizeof(reply->message)},
        {"UploadId", reply->upload_id, sizeof(reply->upload_id)},
    };
    tow_xml_pick(bytes, size, fields, TOW_COUNT(fields));
    reply->message[strcspn(reply->message, "\r\n")] = '\0';
    if (*code)
        memcpy(reply->code, code, sizeof(code));
    if (!*reply->region)
        tow_text_copy(reply->region, sizeof(reply->region), region);
}
