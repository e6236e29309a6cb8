#include "export/endpoint.h"

#include "base/os.h"

#include <sys/epoll.h>
#include <sys/uio.h>

#define PATIENCE_NS (10000 * TOW_MS)
#define PAUSE_NS (50 * TOW_MS)

enum {
    CLIENTS_MAX = 64, /* a newcomer then replaces the oldest */
    REQUEST_MAX = 16384
};

struct client {
    struct tow_task task;
    struct tow_scrape_endpoint *endpoint;
    int fd;
    uint64_t give_up_at;
    struct tow_writer bytes; /* the request, and then the answer */
    bool answering;
    size_t sent;
};

struct door {
    struct tow_task task;
    struct tow_scrape_endpoint *endpoint;
    int fd;
};

/* Once it serves, only the loop's one worker touches anything but the port. */
struct tow_scrape_endpoint {
    struct tow_ref ref;
    struct tow_loop *loop;
    tow_page_writer write;
    void *arg;
    _Atomic uint16_t port;
    size_t door_count;
    struct door doors[TOW_ADDRESSES_MAX];
    struct client clients[CLIENTS_MAX];
};

static void dismiss(struct client *client, struct tow_task *task)
{
    if (task)
        tow_task_wake_at(task, TOW_NEVER);
    tow_task_close_fd(task, &client->fd);
    free(client->bytes.data);
    client->bytes = (struct tow_writer){0};
    client->answering = false;
    client->sent = client->give_up_at = 0;
}

static bool asks(const struct tow_writer *request, const char *start)
{
    return request->size >= strlen(start) && memcmp(request->data, start, strlen(start)) == 0;
}

static void answer(struct client *client)
{
    struct tow_scrape_endpoint *endpoint = client->endpoint;
    struct tow_writer *bytes = &client->bytes;
    tow_bytes page = {0};
    const char *verdict = "200 OK";
    if (!asks(bytes, "GET /metrics ") && !asks(bytes, "GET /metrics?"))
        verdict = "404 Not Found";
    else if (endpoint->write(endpoint->arg, &page) != TOW_OK)
        verdict = "503 Service Unavailable";
    bytes->size = 0;
    tow_put_format(bytes,
                   "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                   "Content-Length: %zu\r\nConnection: close\r\n\r\n",
                   verdict, page.size);
    tow_put(bytes, page.data, page.size);
    free(page.data);
    client->answering = true;
}

/* As the socket's calls: 0 if it would block, and negative at the end. */
static ssize_t converse(struct client *client)
{
    struct tow_writer *bytes = &client->bytes;
    if (bytes->failed ||
        (client->answering ? client->sent == bytes->size : bytes->size > REQUEST_MAX))
        return -1;
    if (client->answering) {
        struct iovec rest = {bytes->data + client->sent, bytes->size - client->sent};
        ssize_t sent = tow_socket_send(client->fd, &rest, 1);
        client->sent += sent > 0 ? (size_t)sent : 0;
        return sent;
    }
    char part[4096];
    ssize_t got = tow_socket_receive(client->fd, &(struct iovec){part, sizeof(part)}, 1);
    if (got <= 0)
        return got;
    tow_put(bytes, part, (size_t)got);
    if (!bytes->failed && (memmem(bytes->data, bytes->size, "\n\r\n", 3) ||
                           memmem(bytes->data, bytes->size, "\n\n", 2)))
        answer(client);
    return got;
}

static enum tow_step step_client(struct tow_task *task)
{
    struct client *client = TOW_CONTAINER(task, struct client, task);
    ssize_t moved = client->fd < 0 || tow_now() >= client->give_up_at ? -1 : converse(client);
    if (moved < 0 ||
        (!moved &&
         tow_task_await_fd(task, client->fd, client->answering ? EPOLLOUT : EPOLLIN) != TOW_OK))
        dismiss(client, task);
    return moved > 0 ? TOW_STEP_BUSY : TOW_STEP_IDLE;
}

static enum tow_step step_door(struct tow_task *task)
{
    struct door *door = TOW_CONTAINER(task, struct door, task);
    int fd = tow_accept(door->fd, NULL);
    if (fd < 0) {
        if (errno != EAGAIN || tow_task_await_fd(task, door->fd, EPOLLIN) != TOW_OK)
            tow_task_wake_at(task, tow_now() + PAUSE_NS);
        return TOW_STEP_IDLE;
    }
    if (tow_fd_is_reserved(fd)) {
        tow_close(&fd);
        return TOW_STEP_BUSY;
    }
    struct client *clients = door->endpoint->clients, *client = clients;
    for (size_t i = 0; i < CLIENTS_MAX; i++)
        client = clients[i].give_up_at < client->give_up_at ? &clients[i] : client;
    dismiss(client, &client->task);
    client->fd = fd;
    client->give_up_at = tow_now() + PATIENCE_NS;
    tow_task_wake_at(&client->task, client->give_up_at);
    tow_task_wake(&client->task);
    return TOW_STEP_BUSY;
}

static void destroy(struct tow_ref *ref)
{
    struct tow_scrape_endpoint *endpoint = TOW_CONTAINER(ref, struct tow_scrape_endpoint, ref);
    for (size_t i = 0; i < endpoint->door_count; i++)
        tow_close(&endpoint->doors[i].fd);
    for (size_t i = 0; i < CLIENTS_MAX; i++)
        dismiss(&endpoint->clients[i], NULL);
    free(endpoint);
}

struct tow_scrape_endpoint *tow_scrape_create(struct tow_loop *loop, tow_page_writer write,
                                              void *arg)
{
    struct tow_scrape_endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return NULL;
    tow_ref_init(&endpoint->ref, destroy);
    endpoint->loop = loop;
    endpoint->write = write;
    endpoint->arg = arg;
    for (size_t i = 0; i < CLIENTS_MAX; i++) {
        struct client *client = &endpoint->clients[i];
        *client = (struct client){.endpoint = endpoint, .fd = -1};
        tow_task_init(&client->task, loop, &endpoint->ref, step_client, NULL);
    }
    return endpoint;
}

void tow_scrape_serve(struct tow_scrape_endpoint *endpoint, const int *listeners, size_t count)
{
    struct tow_address address = {.size = sizeof(address.ip)};
    if (getsockname(listeners[0], &address.any, &address.size) == 0)
        endpoint->port = tow_address_port(&address);
    endpoint->door_count = count;
    for (size_t i = 0; i < count; i++) {
        struct door *door = &endpoint->doors[i];
        *door = (struct door){.endpoint = endpoint, .fd = listeners[i]};
        tow_task_init(&door->task, endpoint->loop, &endpoint->ref, step_door, NULL);
        tow_task_wake(&door->task);
    }
}

uint16_t tow_scrape_port(const struct tow_scrape_endpoint *endpoint)
{
    return endpoint->port;
}

void tow_scrape_destroy(struct tow_scrape_endpoint *endpoint)
{
    if (endpoint)
        tow_ref_put(&endpoint->ref);
}
