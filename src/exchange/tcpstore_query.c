#include "exchange/tcpstore_query.h"

#include "base/codec.h"
#include "exchange/cipher.h"

#define VALIDATION_NUMBER 0x3c85f7ceu
#define PING_NUMBER 0x21776f74u /* any number would do; the store sends it back */

enum query {
    QUERY_VALIDATE = 0,
    QUERY_SET = 1,
    QUERY_GET = 3,
    QUERY_CHECK = 5,
    QUERY_DELETE = 8,
    QUERY_APPEND = 9,
    QUERY_PING = 13
};

enum {
    CHECK_EXISTS = 0,
    CHECK_MISSING = 1
};

static tow_status fail_garbled(struct tow_line *line)
{
    return tow_line_fail(line, tow_fail(TOW_ERR_IO, "its answer is not that of a TCPStore"));
}

static void put_key(struct tow_writer *request, const char *key)
{
    tow_put_u64(request, strlen(key));
    tow_put(request, key, strlen(key));
}

/* Sends `request`, which it frees, and reads `size` bytes of the answer. */
static tow_status ask(struct tow_line *line, struct tow_writer *request, void *answer, size_t size)
{
    tow_status status = request->failed ? tow_line_fail(line, tow_fail_memory())
                                        : tow_line_send(line, request->data, request->size);
    free(request->data);
    return status == TOW_OK ? tow_line_receive(line, answer, size) : status;
}

/* For a request that has no answer: the store answers a ping only after acting on it. */
static tow_status tell(struct tow_line *line, struct tow_writer *request)
{
    tow_put_u8(request, QUERY_PING);
    tow_put_u32(request, PING_NUMBER);
    uint32_t echo = 0;
    tow_status status = ask(line, request, &echo, sizeof(echo));
    return status == TOW_OK && echo != PING_NUMBER ? fail_garbled(line) : status;
}

tow_status tow_query_connect(struct tow_line *line)
{
    if (line->fd >= 0)
        return TOW_OK;
    tow_status status = tow_line_dial(line);
    if (status != TOW_OK)
        return status;
    struct tow_writer request = {0};
    tow_put_u8(&request, QUERY_VALIDATE);
    tow_put_u32(&request, VALIDATION_NUMBER);
    status = tell(line, &request);
    /* A store that comes back may have another address, so the next dial looks its name up. */
    if (status == TOW_OK)
        line->tried = line->addresses.count;
    return status;
}

tow_status tow_query_check(struct tow_line *line, const char *const *keys, size_t count,
                           bool *exists)
{
    tow_status status = tow_query_connect(line);
    if (status != TOW_OK)
        return status;
    /* A query with several keys would only say whether all of them exist. */
    struct tow_writer request = {0};
    for (size_t i = 0; i < count; i++) {
        tow_put_u8(&request, QUERY_CHECK);
        tow_put_u64(&request, 1);
        put_key(&request, keys[i]);
    }
    uint8_t answers[TOW_QUERY_BATCH];
    status = ask(line, &request, answers, count);
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        exists[i] = answers[i] == CHECK_EXISTS;
        if (!exists[i] && answers[i] != CHECK_MISSING)
            status = fail_garbled(line);
    }
    return status;
}

/* Memory is taken as the bytes come, since the size is only a claim. */
static tow_status receive_value(struct tow_line *line, uint64_t size, tow_bytes *value)
{
    if (size > TOW_METADATA_MAX + TOW_CIPHER_EXTRA)
        return tow_line_fail(
            line, tow_fail(TOW_ERR_LIMIT, "a value of %lu bytes is over the limit", size));
    tow_status status = TOW_OK;
    for (size_t capacity = 0; status == TOW_OK && value->size < size;) {
        size_t piece = tow_min(TOW_MIB, size - value->size);
        if (tow_grow(&value->data, &capacity, value->size + piece, 1))
            status = tow_line_receive(line, (char *)value->data + value->size, piece);
        else
            status = tow_line_fail(line, tow_fail_memory());
        value->size += piece;
    }
    if (status != TOW_OK)
        tow_bytes_free(value);
    return status;
}

/* For the queries that take one key and whose answer starts with a number. */
static tow_status ask_about(struct tow_line *line, enum query query, const char *key,
                            uint64_t *number)
{
    tow_status status = tow_query_connect(line);
    if (status != TOW_OK)
        return status;
    struct tow_writer request = {0};
    tow_put_u8(&request, (uint8_t)query);
    put_key(&request, key);
    return ask(line, &request, number, sizeof(*number));
}

tow_status tow_query_get(struct tow_line *line, const char *key, tow_bytes *value)
{
    *value = (tow_bytes){0};
    uint64_t size = 0;
    tow_status status = ask_about(line, QUERY_GET, key, &size);
    return status == TOW_OK ? receive_value(line, size, value) : status;
}

tow_status tow_query_set(struct tow_line *line, const char *key, tow_bytes value)
{
    tow_status status = tow_query_connect(line);
    for (size_t at = 0; status == TOW_OK && at < value.size; at += TOW_QUERY_PIECE) {
        size_t size = tow_min(TOW_QUERY_PIECE, value.size - at);
        struct tow_writer request = {0};
        tow_put_u8(&request, at == 0 ? QUERY_SET : QUERY_APPEND);
        put_key(&request, key);
        tow_put_u64(&request, size);
        tow_put(&request, (const char *)value.data + at, size);
        status = tell(line, &request);
    }
    return status;
}

tow_status tow_query_delete(struct tow_line *line, const char *key)
{
    uint64_t deleted = 0;
    tow_status status = ask_about(line, QUERY_DELETE, key, &deleted);
    return status == TOW_OK && deleted > 1 ? fail_garbled(line) : status;
}
