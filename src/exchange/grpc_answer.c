#include "exchange/grpc_answer.h"

#include "base/error.h"
#include "base/parse.h"

#include <ctype.h>
#include <endian.h>
#include <strings.h>

/* The value of the header `name`, which ends in a colon, or NULL if the line is another. */
static const char *value_of(const char *line, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(line, name, length) == 0 ? line + length + strspn(line + length, " \t")
                                                : NULL;
}

/* gRPC writes the bytes of a reason that are not plain ASCII as %XX. */
static void decode_reason(char *to, size_t size, const char *from)
{
    for (; *from && size > 1; size--) {
        unsigned long byte = (unsigned char)*from++;
        if (byte == '%' && isxdigit((unsigned char)from[0]) && isxdigit((unsigned char)from[1])) {
            byte = strtoul((char[]){from[0], from[1], '\0'}, NULL, 16);
            from += 2;
        }
        *to++ = (char)(byte >= ' ' && byte <= '~' ? byte : '?');
    }
    *to = '\0';
}

static unsigned number_in(const char *text, unsigned otherwise)
{
    uint64_t number;
    return tow_parse_count(text, 0, 999, &number) == TOW_OK ? (unsigned)number : otherwise;
}

void tow_grpc_answer_header(struct tow_grpc_answer *answer, const char *line, size_t size)
{
    char text[3 * sizeof(answer->reason)];
    size = tow_min(size, sizeof(text) - 1);
    memcpy(text, line, size);
    text[size] = '\0';
    text[strcspn(text, "\r\n")] = '\0';
    const char *value;
    if (value_of(text, "HTTP/")) {
        char digits[5];
        tow_text_copy(digits, sizeof(digits), text + strcspn(text, " "));
        answer->http_status = number_in(digits, 0);
    } else if ((value = value_of(text, "content-type:"))) {
        answer->has_grpc_type = tow_word_in(value, "application/grpc application/grpc+proto") ||
                                value_of(value, "application/grpc;") ||
                                value_of(value, "application/grpc+proto;");
    } else if ((value = value_of(text, "grpc-status:"))) {
        answer->has_code = true;
        answer->code = number_in(value, TOW_GRPC_UNKNOWN);
    } else if ((value = value_of(text, "grpc-message:"))) {
        decode_reason(answer->reason, sizeof(answer->reason), value);
    }
}

static tow_status check_headers(const struct tow_grpc_answer *answer)
{
    if (answer->http_status != 200)
        return tow_fail(TOW_ERR_IO, "its answer is not gRPC, but HTTP status %u",
                        answer->http_status);
    if (!answer->has_grpc_type)
        return tow_fail(TOW_ERR_IO, "its answer is not gRPC, but of another content type");
    return TOW_OK;
}

/* The size of the message whose prefix is at the start of `unread`. */
static size_t announced_size(const struct tow_writer *unread)
{
    uint32_t size;
    memcpy(&size, unread->data + 1, sizeof(size));
    return be32toh(size);
}

/* Passes the message on if it is whole. */
static tow_status read_message(struct tow_grpc_answer *answer)
{
    struct tow_writer *unread = &answer->unread;
    size_t size = announced_size(unread);
    if (unread->data[0])
        return tow_fail(TOW_ERR_IO, "its answer is compressed, or is not a gRPC message");
    if (size > TOW_GRPC_MESSAGE_MAX)
        return tow_fail(TOW_ERR_IO, "its answer has %zu bytes, which is over the limit of %zu",
                        size, (size_t)TOW_GRPC_MESSAGE_MAX);
    if (unread->size < TOW_GRPC_PREFIX + size)
        return TOW_OK;
    const struct tow_grpc_reader *reader = &answer->reader;
    ProtobufCMessage *message =
        protobuf_c_message_unpack(reader->type, NULL, size, unread->data + TOW_GRPC_PREFIX);
    free(unread->data);
    *unread = (struct tow_writer){0};
    if (!message)
        return tow_fail(TOW_ERR_IO, "its answer cannot be read as protobuf");
    answer->has_message = true;
    return reader->take(reader->arg, message);
}

tow_status tow_grpc_answer_body(struct tow_grpc_answer *answer, const void *bytes, size_t size)
{
    struct tow_writer *unread = &answer->unread;
    struct tow_reader rest = tow_reader_of(bytes, size);
    tow_status status = check_headers(answer);
    while (status == TOW_OK && rest.size) {
        size_t goal =
            TOW_GRPC_PREFIX + (unread->size < TOW_GRPC_PREFIX ? 0 : announced_size(unread));
        struct tow_reader piece = tow_get_part(&rest, tow_min(goal - unread->size, rest.size));
        tow_put(unread, piece.data, piece.size);
        if (unread->failed)
            return tow_fail_memory();
        if (unread->size >= TOW_GRPC_PREFIX)
            status = read_message(answer);
    }
    return status;
}

tow_status tow_grpc_answer_end(const struct tow_grpc_answer *answer)
{
    if (answer->has_code && answer->code != TOW_GRPC_OK)
        return TOW_OK;
    tow_status status = check_headers(answer);
    if (status == TOW_OK && answer->unread.size)
        return tow_fail(TOW_ERR_IO, "its answer ends in the middle of a message");
    if (status == TOW_OK && !answer->has_code)
        return tow_fail(TOW_ERR_IO, "its answer ends without a gRPC status");
    return status;
}

void tow_grpc_free(void *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}
