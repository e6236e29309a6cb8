#include "support/http_relay.h"

#include "base/codec.h"
#include "base/os.h"
#include "base/util.h"
#include "net/net.h"
#include "support/relay.h"

#include <fnmatch.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum {
    NO_FAULT = -1
};

struct rule {
    const char *pattern;
    enum http_fault fault;
    unsigned times;
};

struct client {
    struct http_relay *relay;
    pthread_t thread;
    int fd;
    struct client *next;
};

struct http_relay {
    pthread_t thread;
    uint16_t to_port;
    int listener;
    atomic_bool stopping;
    atomic_uint rate; /* or 0 */
    struct client *clients;

    pthread_mutex_t lock;
    pthread_cond_t cleared;
    struct rule rules[16];
    size_t rule_count, clearings;
    struct http_counts counts;
};

static bool send_all(int fd, const void *bytes, size_t size)
{
    return send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* Keeps the text terminated. */
static bool receive_more(int fd, struct tow_writer *text)
{
    char bytes[65536];
    ssize_t got = recv(fd, bytes, sizeof(bytes), 0);
    tow_put(text, bytes, got > 0 ? (size_t)got : 0);
    tow_put_u8(text, 0);
    text->size--;
    return got > 0;
}

/* Returns the size of the head, or 0 if the client has gone. */
static size_t receive_request(struct http_relay *relay, int fd, struct tow_writer *request)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    char *end = NULL;
    while (!end && receive_more(fd, request))
        end = strstr((char *)request->data, "\r\n\r\n");
    if (!end)
        return 0;
    size_t head = (size_t)(end - (char *)request->data) + 4;
    char *length = memmem(request->data, head, "Content-Length:", 15);
    char *expect = memmem(request->data, head, "Expect:", 7);
    size_t size = head + (length ? strtoul(length + 15, NULL, 10) : 0);
    if (expect && send_all(fd, go_on, strlen(go_on)))
        *expect = 'X';
    while (request->size < size) {
        size_t before = request->size, rate = relay->rate;
        if (!receive_more(fd, request))
            return 0;
        if (rate)
            usleep((useconds_t)((request->size - before) * 1000000 / rate));
    }
    return head;
}

static int choose_fault(struct http_relay *relay, const char *head)
{
    int fault = NO_FAULT;
    pthread_mutex_lock(&relay->lock);
    relay->counts.requests++;
    for (size_t i = 0; fault == NO_FAULT && i < relay->rule_count; i++) {
        struct rule *rule = &relay->rules[i];
        if (rule->times && fnmatch(rule->pattern, head, 0) == 0) {
            rule->times--;
            relay->counts.spoilt++;
            fault = (int)rule->fault;
        }
    }
    relay->counts.holding += fault == HTTP_HOLD;
    for (size_t seen = relay->clearings; fault == HTTP_HOLD && seen == relay->clearings;)
        pthread_cond_wait(&relay->cleared, &relay->lock);
    pthread_mutex_unlock(&relay->lock);
    return fault;
}

static bool refuse(int fd, int status, const char *code, const char *head)
{
    const char *token = strcasestr(head, "x-amz-security-token");
    char body[512] = "", reply[1024];
    if (code)
        snprintf(body, sizeof(body),
                 "\n <?xml version=\"1.0\"?><Error><Code>%s</Code><Message>%.*s</Message></Error>",
                 code, token ? (int)strcspn(token, "\r") : 0, token ? token : "");
    snprintf(reply, sizeof(reply), "HTTP/1.1 %d Injected\r\nContent-Length: %zu\r\n\r\n%s", status,
             strlen(body), body);
    return send_all(fd, reply, strlen(reply));
}

/* The server is asked to close, which marks the end of its reply; the client is not told so. */
static struct tow_writer forward(uint16_t port, const struct tow_writer *request, size_t head)
{
    static const char closing[] = "Connection: close\r\n";
    struct tow_writer reply = {0};
    int fd = connect_to_port(port);
    if (send_all(fd, request->data, head - 2) && send_all(fd, closing, strlen(closing)))
        send_all(fd, request->data + head - 2, request->size - head + 2);
    while (receive_more(fd, &reply))
        continue;
    close(fd);
    char *header = strstr((char *)reply.data, closing);
    if (header)
        *header = 'X';
    return reply;
}

static bool pass_on(struct client *client, struct tow_writer *request, size_t head, int fault)
{
    static atomic_uint damages; /* so that two in a row differ */
    struct http_relay *relay = client->relay;
    if (fault == HTTP_DAMAGE_BODY || fault == HTTP_DAMAGE_IGNORING_CRC)
        request->data[request->size - 1] ^= 1;
    char *checksum = memmem(request->data, head, "x-amz-checksum-", 15);
    if (checksum && (fault == HTTP_IGNORE_CRC || fault == HTTP_DAMAGE_IGNORING_CRC))
        *checksum = 'y';
    struct tow_writer reply = forward(relay->to_port, request, head);
    pthread_mutex_lock(&relay->lock);
    relay->counts.holding -= fault == HTTP_HOLD;
    pthread_mutex_unlock(&relay->lock);
    char *range = strstr((char *)reply.data, "Content-Range: bytes ");
    if (range && fault == HTTP_SHIFT_RANGE)
        range[21] ^= 1;
    if (range && fault == HTTP_IGNORE_RANGE)
        reply.data[11] = '0';
    if (range && fault == HTTP_DAMAGE_REPLY)
        reply.data[reply.size - 1 - damages++ % 8] ^= 1;
    bool goes_on = fault != HTTP_LOSE_REPLY && reply.size &&
                   send_all(client->fd, reply.data, reply.size / (fault == HTTP_CUT_REPLY ? 2 : 1));
    free(reply.data);
    return goes_on && fault != HTTP_CUT_REPLY;
}

static bool answer(struct client *client, struct tow_writer *request, size_t size)
{
    char head[8192];
    snprintf(head, sizeof(head), "%.*s", (int)size, (char *)request->data);
    int fault = choose_fault(client->relay, head);
    switch (fault) {
    case HTTP_SLOW_DOWN:
        return refuse(client->fd, 503, strncmp(head, "HEAD", 4) == 0 ? NULL : "SlowDown", head);
    case HTTP_FORBID:
        return refuse(client->fd, 403, "AccessDenied", head);
    case HTTP_NO_SUCH_UPLOAD:
        return refuse(client->fd, 404, "NoSuchUpload", head);
    case HTTP_ERROR_IN_200:
        return refuse(client->fd, 200, "InternalError", head);
    case HTTP_EMPTY_200:
        return refuse(client->fd, 200, NULL, head);
    case HTTP_NOT_IMPLEMENTED:
        return refuse(client->fd, 501, "NotImplemented", head);
    case HTTP_CUT_REQUEST:
        return false;
    default:
        return pass_on(client, request, size, fault);
    }
}

static void *serve_client(void *arg)
{
    struct client *client = arg;
    struct tow_writer request = {0};
    for (size_t head; (head = receive_request(client->relay, client->fd, &request)) &&
                      answer(client, &request, head);)
        request.size = 0;
    free(request.data);
    shutdown(client->fd, SHUT_RDWR);
    return NULL;
}

static void *accept_clients(void *arg)
{
    struct http_relay *relay = arg;
    while (!relay->stopping) {
        poll(&(struct pollfd){relay->listener, POLLIN, 0}, 1, 5);
        int fd = accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            continue;
        struct client *client = malloc(sizeof(*client));
        *client = (struct client){.relay = relay, .fd = fd, .next = relay->clients};
        relay->clients = client;
        pthread_mutex_lock(&relay->lock);
        relay->counts.connections++;
        pthread_mutex_unlock(&relay->lock);
        pthread_create(&client->thread, NULL, serve_client, client);
    }
    return NULL;
}

struct http_relay *http_relay_start(uint16_t to_port, uint16_t *port)
{
    struct http_relay *relay = calloc(1, sizeof(*relay));
    struct tow_addresses loopback = {0};
    tow_addresses_of_host(&loopback, "127.0.0.1", 0);
    assert_ok(tow_listen(&loopback.at[0], SOCK_STREAM, &relay->listener));
    *port = tow_address_port(&loopback.at[0]);
    relay->to_port = to_port;
    pthread_mutex_init(&relay->lock, NULL);
    pthread_cond_init(&relay->cleared, NULL);
    pthread_create(&relay->thread, NULL, accept_clients, relay);
    return relay;
}

void http_relay_stop(struct http_relay *relay)
{
    http_relay_clear(relay);
    relay->stopping = true;
    pthread_join(relay->thread, NULL);
    tow_close(&relay->listener);
    for (struct client *client; (client = relay->clients); free(client)) {
        relay->clients = client->next;
        shutdown(client->fd, SHUT_RDWR);
        pthread_join(client->thread, NULL);
        close(client->fd);
    }
    free(relay);
}

void http_relay_throttle(struct http_relay *relay, unsigned rate)
{
    relay->rate = rate;
}

void http_relay_spoil(struct http_relay *relay, const char *pattern, enum http_fault fault,
                      unsigned times)
{
    pthread_mutex_lock(&relay->lock);
    relay->rules[relay->rule_count++] = (struct rule){pattern, fault, times};
    pthread_mutex_unlock(&relay->lock);
}

void http_relay_clear(struct http_relay *relay)
{
    pthread_mutex_lock(&relay->lock);
    relay->rule_count = relay->counts.spoilt = 0;
    relay->clearings++;
    pthread_cond_broadcast(&relay->cleared);
    pthread_mutex_unlock(&relay->lock);
}

struct http_counts http_relay_counts(struct http_relay *relay)
{
    pthread_mutex_lock(&relay->lock);
    struct http_counts counts = relay->counts;
    pthread_mutex_unlock(&relay->lock);
    return counts;
}
