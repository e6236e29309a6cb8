/* A gRPC answer from etcd: a line of headers, and then the events of a watch. The first byte says
 * in what pieces the body arrives. */
#include "exchange/store.h"
#include "support/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const char seed[] = "\3grpc-message: a%20b\n"
                               "\0\0\0\0\4\x0a\0\x18\1"
                               "\0\0\0\0\x16\x5a\x14\x12\x12\x0a\x0b"
                               "n/withdrawn\x2a\1k\x30\7";
    fuzz_seed(seed, sizeof(seed) - 1);
    return 0;
}

static tow_status take(void *arg, void *message)
{
    const Etcd__WatchResponse *news = message;
    for (size_t i = 0; i < news->n_events; i++) {
        struct tow_change change;
        if (tow_change_read(&change, "n", news->events[i]))
            require(change.key.size > 0 && !(change.withdraws && change.deleted));
    }
    tow_grpc_free(message);
    return TOW_OK;
}

static void put_header(struct tow_grpc_answer *answer, const char *line)
{
    tow_grpc_answer_header(answer, line, strlen(line));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct tow_grpc_answer answer = {{&etcd__watch_response__descriptor, take}};
    struct tow_reader input = tow_reader_of(data, size);
    size_t step = 1 + (size_t)tow_get_u8(&input);
    const uint8_t *end = input.size ? memchr(input.data, '\n', input.size) : NULL;
    if (!end)
        return 0;
    struct tow_reader line = tow_get_part(&input, (size_t)(end - input.data) + 1);
    put_header(&answer, "HTTP/2 200 \r\n");
    put_header(&answer, "content-type: application/grpc\r\n");
    tow_grpc_answer_header(&answer, (const char *)line.data, line.size);
    for (const char *at = answer.reason; *at; at++)
        require(*at >= ' ' && *at <= '~');
    tow_status status = TOW_OK;
    while (status == TOW_OK && input.size) {
        struct tow_reader piece = tow_get_part(&input, tow_min(step, input.size));
        status = tow_grpc_answer_body(&answer, piece.data, piece.size);
    }
    if (status == TOW_OK && tow_grpc_answer_end(&answer) == TOW_OK)
        require(answer.has_code && (answer.code != TOW_GRPC_OK || !answer.unread.size));
    free(answer.unread.data);
    return 0;
}
