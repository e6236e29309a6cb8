#include "support/relay.h"

#include "base/codec.h"
#include "base/os.h"
#include "net/net.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

enum {
    ENDS = 64
};

struct relay {
    pthread_t thread;
    uint16_t to_port;
    struct pollfd fds[ENDS + 1]; /* pairs of ends, then the listener */
    atomic_bool cutting, stopping;
    pthread_mutex_t lock; /* held while forwarding */
    size_t flip_in[2];    /* by direction, counting from 1; 0 for never */
    struct tow_writer seen;
};

static struct tow_address loopback(uint16_t port)
{
    struct tow_addresses list = {0};
    tow_addresses_of_host(&list, "127.0.0.1", port);
    return list.at[0];
}

int listen_anywhere(uint16_t *port)
{
    struct tow_address address = loopback(0);
    int fd = -1;
    assert_ok(tow_listen(&address, SOCK_STREAM, &fd));
    *port = tow_address_port(&address);
    int plain = fcntl(fd, F_DUPFD_CLOEXEC, 0); /* which close() may close */
    tow_close(&fd);
    return plain;
}

/* A connection leaves the port in TIME_WAIT, so that the kernel gives it to no other test before a
 * server has bound it. Two MinIO servers would otherwise share it without an error. */
uint16_t free_port(void)
{
    uint16_t port;
    int listener = listen_anywhere(&port);
    assert_int_equal(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    int client = connect_to_port(port);
    assert_true(client >= 0);
    assert_int_equal(poll(&(struct pollfd){listener, POLLIN}, 1, -1), 1);
    close(accept(listener, NULL, NULL));
    close(client);
    close(listener);
    return port;
}

int connect_to_port(uint16_t port)
{
    struct tow_address address = loopback(port);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, &address.any, address.size) != 0)
        tow_close(&fd);
    return fd;
}

static void close_pair(struct relay *relay, size_t end)
{
    tow_close(&relay->fds[end].fd);
    tow_close(&relay->fds[end ^ 1].fd);
}

static void admit(struct relay *relay)
{
    size_t end = 0;
    while (end < ENDS - 2 && relay->fds[end].fd >= 0)
        end += 2;
    relay->fds[end].fd = accept4(relay->fds[ENDS].fd, NULL, NULL, SOCK_CLOEXEC);
    relay->fds[end + 1].fd = connect_to_port(relay->to_port);
    if (relay->fds[end].fd < 0 || relay->fds[end + 1].fd < 0)
        close_pair(relay, end);
}

/* Takes from one end only what the other will accept, so that it never blocks. */
static void forward(struct relay *relay, size_t end)
{
    char bytes[65536];
    ssize_t got = recv(relay->fds[end].fd, bytes, sizeof(bytes), MSG_PEEK | MSG_DONTWAIT);
    ssize_t sent = -1;
    pthread_mutex_lock(&relay->lock);
    size_t *flip_in = &relay->flip_in[end & 1];
    if (*flip_in && (ssize_t)*flip_in <= got)
        bytes[*flip_in - 1] ^= 0x10;
    if (got > 0)
        sent = tow_socket_send(relay->fds[end ^ 1].fd, &(struct iovec){bytes, (size_t)got}, 1);
    *flip_in -= sent > 0 ? tow_min(*flip_in, (size_t)sent) : 0;
    pthread_mutex_unlock(&relay->lock);
    if (sent < 0)
        close_pair(relay, end);
    else if (sent > 0 && recv(relay->fds[end].fd, bytes, (size_t)sent, 0) > 0 &&
             relay->seen.size < MIB)
        tow_put(&relay->seen, bytes, (size_t)sent);
}

static void *serve(void *arg)
{
    struct relay *relay = arg;
    while (!relay->stopping) {
        bool cutting = relay->cutting;
        poll(relay->fds, ENDS + 1, cutting ? 0 : 5);
        for (size_t end = 0; end < ENDS; end++) {
            if (cutting)
                close_pair(relay, end);
            else if (relay->fds[end].fd >= 0 && relay->fds[end].revents)
                forward(relay, end);
        }
        if (cutting)
            relay->cutting = false;
        else if (relay->fds[ENDS].revents)
            admit(relay);
    }
    return NULL;
}

struct relay *relay_start(uint16_t to_port, uint16_t *port)
{
    struct relay *relay = calloc(1, sizeof(*relay));
    relay->to_port = to_port;
    pthread_mutex_init(&relay->lock, NULL);
    for (size_t end = 0; end <= ENDS; end++)
        relay->fds[end] = (struct pollfd){.fd = -1, .events = POLLIN};
    relay->fds[ENDS].fd = listen_anywhere(port);
    pthread_create(&relay->thread, NULL, serve, relay);
    return relay;
}

static bool has_cut(void *relay)
{
    return !((struct relay *)relay)->cutting;
}

void relay_cut(struct relay *relay)
{
    relay->cutting = true;
    wait_until(has_cut, relay);
}

void relay_flip(struct relay *relay, bool to_server, size_t offset)
{
    pthread_mutex_lock(&relay->lock);
    relay->flip_in[!to_server] = offset + 1;
    pthread_mutex_unlock(&relay->lock);
}

tow_bytes relay_stop(struct relay *relay)
{
    relay->stopping = true;
    pthread_join(relay->thread, NULL);
    for (size_t end = 0; end <= ENDS; end++)
        tow_close(&relay->fds[end].fd);
    tow_bytes seen = {relay->seen.data, relay->seen.size};
    free(relay);
    return seen;
}
