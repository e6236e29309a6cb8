/* What discovery makes of a server that does not answer as etcd does. */
#include "base/codec.h"
#include "base/error.h"
#include "support/etcd_server.h"
#include "support/relay.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define BYTES(text) ((tow_bytes){(void *)(text), sizeof(text) - 1})
#define GRPC "application/grpc"

/* Messages with gRPC's prefix. Each has etcd's header, and is named for what else it has. */
#define NOTHING "\0\0\0\0\2\x0a\0"
#define CREATED "\0\0\0\0\4\x0a\0\x18\1"
#define TOKEN(six_bytes) "\0\0\0\0\x0a\x0a\0\x12\6" six_bytes

enum {
    CONNECTIONS = 16,
    PREFACE = 24,
    FRAME_HEAD = 9,
    /* Types of frames, and then their flags. */
    DATA = 0,
    HEADERS = 1,
    RESET = 3,
    SETTINGS_FRAME = 4,
    END_STREAM = 1,
    ACKNOWLEDGES = 1,
    END_HEADERS = 4
};

struct answer {
    const char *words; /* that the error must have */
    tow_bytes body;
    const char *code, *reason; /* for the trailers */
    enum {
        ENDS,
        STAYS_OPEN,
        RESETS,
        HANGS_UP,
        IS_NOT_HTTP2
    } how;
    const char *http_status, *type; /* if not those of gRPC */
    tow_status status;              /* if not TOW_ERR_IO */
};

/* Speaks just enough HTTP/2 to give each request one of two answers. */
struct server {
    struct answer opening; /* for a watch or a login, if it has a body */
    struct answer answer;
    pthread_t thread;
    atomic_bool stopping;
    struct pollfd fds[CONNECTIONS + 1]; /* the last listens */
};

static void send_frame(int fd, uint8_t type, uint8_t flags, const uint8_t *stream,
                       tow_bytes payload)
{
    uint8_t head[FRAME_HEAD] = {0, payload.size >> 8, payload.size & 255, type, flags};
    if (stream)
        memcpy(head + 5, stream, 4);
    send(fd, head, sizeof(head), MSG_NOSIGNAL | MSG_MORE);
    send(fd, payload.data ? payload.data : "", payload.size, MSG_NOSIGNAL);
}

/* `fields` has two names, each before its value. A field whose value is NULL is left out. */
static void send_headers(int fd, uint8_t flags, const uint8_t *stream, const char *const *fields)
{
    struct tow_writer block = {0};
    for (size_t i = 0; i < 4; i += 2) {
        if (fields[i + 1])
            tow_put_format(&block, "%c%c%s%c%s", 0, (int)strlen(fields[i]), fields[i],
                           (int)strlen(fields[i + 1]), fields[i + 1]);
    }
    send_frame(fd, HEADERS, flags | END_HEADERS, stream, (tow_bytes){block.data, block.size});
    free(block.data);
}

/* False if the connection is to end. */
static bool send_answer(int fd, const uint8_t *stream, const struct answer *answer)
{
    send_headers(fd, 0, stream,
                 (const char *[]){":status", answer->http_status ? answer->http_status : "200",
                                  "content-type", answer->type ? answer->type : GRPC});
    for (size_t i = 0; i < answer->body.size; i++)
        send_frame(fd, DATA, 0, stream, (tow_bytes){(char *)answer->body.data + i, 1});
    if (answer->how == RESETS)
        send_frame(fd, RESET, 0, stream, BYTES("\0\0\0\2"));
    else if (answer->how == ENDS && answer->code)
        send_headers(fd, END_STREAM, stream,
                     (const char *[]){"grpc-status", answer->code, "grpc-message", answer->reason});
    else if (answer->how == ENDS)
        send_frame(fd, DATA, END_STREAM, stream, (tow_bytes){0});
    return answer->how != HANGS_UP;
}

static bool receive(int fd, void *bytes, size_t size)
{
    return size == 0 || recv(fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static bool take_frame(const struct server *server, int fd)
{
    uint8_t head[FRAME_HEAD], payload[1 << 16];
    if (!receive(fd, head, sizeof(head)))
        return false;
    tow_bytes content = {payload, (size_t)(head[1] << 8 | head[2])};
    if (!receive(fd, payload, content.size))
        return false;
    if (head[3] == SETTINGS_FRAME && !(head[4] & ACKNOWLEDGES))
        send_frame(fd, SETTINGS_FRAME, ACKNOWLEDGES, NULL, (tow_bytes){0});
    if (head[3] != DATA || !content.size)
        return true;
    const char *sign = server->opening.how == STAYS_OPEN ? "/nixl/agents/0" : "hunter2";
    bool opens = server->opening.body.size && count_of(content, sign);
    return send_answer(fd, head + 5, opens ? &server->opening : &server->answer);
}

static void admit(struct server *server)
{
    size_t i = 0;
    while (i < CONNECTIONS - 1 && server->fds[i].fd >= 0)
        i++;
    char preface[PREFACE];
    int fd = server->fds[i].fd = accept4(server->fds[CONNECTIONS].fd, NULL, NULL, SOCK_CLOEXEC);
    if (!receive(fd, preface, sizeof(preface)))
        return;
    if (server->answer.how != IS_NOT_HTTP2) {
        send_frame(fd, SETTINGS_FRAME, 0, NULL, (tow_bytes){0});
        return;
    }
    send(fd, server->answer.body.data, server->answer.body.size, MSG_NOSIGNAL);
    shutdown(fd, SHUT_WR);
}

static void *serve(void *arg)
{
    struct server *server = arg;
    while (!server->stopping) {
        poll(server->fds, CONNECTIONS + 1, 5);
        for (struct pollfd *end = server->fds; end < server->fds + CONNECTIONS; end++) {
            if (end->revents && !take_frame(server, end->fd)) {
                close(end->fd);
                end->fd = -1;
            }
        }
        if (server->fds[CONNECTIONS].revents)
            admit(server);
    }
    for (size_t i = 0; i <= CONNECTIONS; i++) {
        if (server->fds[i].fd >= 0)
            close(server->fds[i].fd);
    }
    return NULL;
}

static void count_secrets(void *count, tow_log_level level, const char *line)
{
    *(atomic_int *)count += strstr(line, "hunter2") || strstr(line, "t0k.en");
}

static void look_up_at(struct answer opening, struct answer answer, const char *user)
{
    struct server server = {opening, answer};
    uint16_t port;
    for (size_t i = 0; i <= CONNECTIONS; i++)
        server.fds[i] = (struct pollfd){i < CONNECTIONS ? -1 : listen_anywhere(&port), POLLIN};
    assert_int_equal(pthread_create(&server.thread, NULL, serve, &server), 0);
    static atomic_int secrets;
    tow_log_set_handler(count_secrets, &secrets);
    assert_ok(tow_log_set_level("debug"));
    char endpoint[32];
    snprintf(endpoint, sizeof(endpoint), "127.0.0.1:%u", port);
    struct member seeker = member_open(
        "seeker", SETTINGS({"etcd_endpoints", endpoint}, {"etcd_wait", "0"}, {"etcd_user", user}));
    struct tow_fault fault = tow_fault_of(member_try_look_up(&seeker, "peer", NULL));
    member_close(&seeker);
    server.stopping = true;
    pthread_join(server.thread, NULL);
    tow_log_set_handler(NULL, NULL);
    assert_fails(tow_fault_raise(&fault), answer.status ? answer.status : TOW_ERR_IO, answer.words);
    assert_int_equal(secrets, 0);
}

static const struct answer no_opening,
    open_watch = {.body = {CREATED, sizeof(CREATED) - 1}, .how = STAYS_OPEN};

static void a_server_without_http2_is_named(void **state)
{
    const tow_bytes greetings[] = {BYTES("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n"),
                                   BYTES("SSH-2.0-OpenSSH_9.2\r\n"), BYTES("")};
    for (size_t i = 0; i < TOW_COUNT(greetings); i++)
        look_up_at(no_opening, (struct answer){"no gRPC answer", greetings[i], .how = IS_NOT_HTTP2},
                   NULL);
}

static void a_broken_answer_to_a_watch_or_a_call_is_named(void **state)
{
    const struct answer answers[] = {
        {"HTTP status 502", BYTES("<html>"), .http_status = "502", .type = "text/html"},
        {"HTTP status 404", .http_status = "404"},
        {"another content type", BYTES("{}"), .type = "application/json"},
        {"another content type", BYTES(NOTHING), "0", .type = GRPC "-web"},
        {"compressed", BYTES("\1\0\0\0\2\x0a\0"), "0"},
        {"4294967295 bytes", BYTES("\0\xff\xff\xff\xff"), .how = STAYS_OPEN},
        {"67108865 bytes", BYTES("\0\4\0\0\1"), .how = STAYS_OPEN},
        {"middle of a message", BYTES("\0\0\0"), "0"},
        {"middle of a message", BYTES("\0\0\0\0\4\x0a\0"), "0"},
        {"as protobuf", BYTES("\0\0\0\0\2\x0a\x7f"), "0"},
        {"without a gRPC status", BYTES(NOTHING)},
        {"not that of etcd", .code = "0"},
        {"not that of etcd", BYTES("\0\0\0\0\0"), "0"},
        {"gRPC status 12: unknown service", .code = "12", .reason = "unknown service"},
        {"gRPC status 2", BYTES(NOTHING), "fine"},
        {"100% full?%", .code = "8", .reason = "100%25 full%0A%"},
        {"who?", .code = "16", .reason = "who?", .status = TOW_ERR_DENIED},
        {"etcd at http://127.0.0.1", BYTES(NOTHING), .how = RESETS},
        {"etcd at http://127.0.0.1", BYTES(NOTHING), .how = HANGS_UP},
    };
    for (size_t i = 0; i < TOW_COUNT(answers); i++) {
        look_up_at(no_opening, answers[i], NULL);
        look_up_at(open_watch, answers[i], NULL);
    }
}

static void a_reply_that_does_not_fit_the_call_is_not_taken_for_a_missing_key(void **state)
{
    const struct answer answers[] = {{"more than one message", BYTES(NOTHING NOTHING), "0"},
                                     {"does not match", BYTES(NOTHING), "0"},
                                     {"does not match", BYTES("\0\0\0\0\6\x0a\0\x1a\0\x1a\0"), "0"},
                                     /* The right reply, as a control. */
                                     {"not published",
                                      BYTES("\0\0\0\0\x0a\x0a\0\x1a\2\x0a\0\x1a\2\x0a\0"), "0",
                                      .status = TOW_ERR_NOT_FOUND}};
    for (size_t i = 0; i < TOW_COUNT(answers); i++)
        look_up_at(open_watch, answers[i], NULL);
}

static void a_token_is_checked_and_never_quoted(void **state)
{
    const struct answer token = {.body = BYTES(TOKEN("t0k.en")), .code = "0"};
    look_up_at(token, (struct answer){"quotes the token", .code = "16", .reason = "t0k.en is bad"},
               "me:hunter2");
    look_up_at(no_opening, (struct answer){"not fit", BYTES(TOKEN("a\r\nb:c")), "0"}, "me:hunter2");
    look_up_at(no_opening, (struct answer){"not fit", BYTES(NOTHING), "0"}, "me:hunter2");
}

int main(void)
{
    etcd_clean_environment();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_server_without_http2_is_named),
        cmocka_unit_test(a_broken_answer_to_a_watch_or_a_call_is_named),
        cmocka_unit_test(a_reply_that_does_not_fit_the_call_is_not_taken_for_a_missing_key),
        cmocka_unit_test(a_token_is_checked_and_never_quoted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
