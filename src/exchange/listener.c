#include "exchange/listener.h"

#include "base/log.h"
#include "base/os.h"
#include "base/parse.h"
#include "exchange/channel.h"
#include "towline/discovery.h"

#include <sys/epoll.h>
#include <sys/resource.h>

#define PAUSE_NS (50 * TOW_MS)

enum {
    CLIENTS_MAX = 4096
};

struct door {
    struct tow_task task;
    struct tow_listener *listener;
    int fd;
};

struct tow_listener {
    struct tow_ref ref;
    tow_agent *agent;
    uint64_t timeout_ns;
    uint16_t port;
    bool keyed, has_denied;
    struct tow_chain clients; /* holds a reference to each; only the worker touches it */
    size_t client_count, client_limit, door_count;
    struct door doors[TOW_ADDRESSES_MAX];
};

struct client {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_chain node;
    struct tow_listener *listener;
    struct tow_channel channel;
};

static void destroy_client(struct tow_ref *ref)
{
    struct client *client = TOW_CONTAINER(ref, struct client, ref);
    tow_channel_close(&client->channel, NULL);
    free(client);
}

static void dismiss(struct client *client, tow_log_level level, const char *reason)
{
    tow_log(level, "the listener dropped %s: %s", client->channel.remote, reason);
    tow_task_wake_at(&client->task, TOW_NEVER);
    tow_channel_close(&client->channel, &client->task);
    tow_chain_remove(&client->node);
    client->listener->client_count--;
    tow_ref_put(&client->ref);
}

/* A client that only sends may never hear of its denial. One warning keeps strangers from filling
 * the log. */
static tow_log_level level_of(struct tow_listener *listener, tow_status status)
{
    if (status == TOW_ERR_DENIED && !listener->has_denied) {
        listener->has_denied = true;
        return TOW_LOG_WARN;
    }
    return status == TOW_ERR_PEER_LOST ? TOW_LOG_DEBUG : TOW_LOG_INFO;
}

static enum tow_step step_client(struct tow_task *task)
{
    struct client *client = TOW_CONTAINER(task, struct client, task);
    if (client->channel.fd < 0)
        return TOW_STEP_IDLE;
    tow_status status = tow_channel_pump(&client->channel);
    if (status == TOW_PENDING)
        status = tow_channel_wait(&client->channel, task, client->listener->timeout_ns, TOW_NEVER);
    if (status < 0)
        dismiss(client, level_of(client->listener, status), tow_last_error());
    return status == TOW_OK ? TOW_STEP_BUSY : TOW_STEP_IDLE;
}

/* Turning newcomers away instead would let silent connections shut everybody out. */
static void make_room(struct tow_listener *listener)
{
    struct client *victim = NULL;
    uint64_t least = TOW_NEVER;
    tow_chain_each (node, &listener->clients) {
        struct client *client = TOW_CONTAINER(node, struct client, node);
        uint64_t worth = (uint64_t)(client->channel.frames > 0) << 63 | client->channel.moved_at;
        if (worth < least) {
            least = worth;
            victim = client;
        }
    }
    if (victim)
        dismiss(victim, TOW_LOG_INFO, "there are too many connections");
}

static void admit(struct door *door, int fd, const struct tow_address *remote)
{
    struct tow_listener *listener = door->listener;
    /* A client on a reserved descriptor is turned away. The client that has been quiet longest is
     * dropped, to free a descriptor for the next. */
    bool reserved = tow_fd_is_reserved(fd);
    if (reserved)
        make_room(listener);
    struct client *client = reserved ? NULL : calloc(1, sizeof(*client));
    if (!client) {
        tow_close(&fd);
        return;
    }
    if (listener->client_count >= listener->client_limit)
        make_room(listener);
    tow_socket_tune(fd);
    tow_ref_init(&client->ref, destroy_client);
    client->listener = listener;
    tow_channel_open(&client->channel, listener->agent, fd, remote,
                     listener->keyed ? TOW_CHANNEL_KEYED_LISTENER : TOW_CHANNEL_PLAIN);
    tow_chain_append(&listener->clients, &client->node);
    listener->client_count++;
    tow_task_init(&client->task, door->task.loop, &client->ref, step_client, NULL);
    tow_task_wake(&client->task);
}

static enum tow_step step_door(struct tow_task *task)
{
    struct door *door = TOW_CONTAINER(task, struct door, task);
    struct tow_address remote = {.size = sizeof(remote.v6)};
    int fd = tow_accept(door->fd, &remote);
    if (fd >= 0) {
        admit(door, fd, &remote);
        return TOW_STEP_BUSY;
    }
    /* Out of descriptors or shut down, the socket stays readable, so waiting for it would spin. */
    bool drained = errno == EAGAIN || errno == ECONNABORTED || errno == EINTR;
    if (!drained || tow_task_await_fd(task, door->fd, EPOLLIN) != TOW_OK)
        tow_task_wake_at(task, tow_now() + PAUSE_NS);
    return TOW_STEP_IDLE;
}

/* Leaves the process half of its descriptors. */
static size_t client_limit(void)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 ? tow_min(files.rlim_cur / 2, CLIENTS_MAX)
                                                 : CLIENTS_MAX;
}

static void destroy_listener(struct tow_ref *ref)
{
    struct tow_listener *listener = TOW_CONTAINER(ref, struct tow_listener, ref);
    for (size_t i = 0; i < listener->door_count; i++)
        tow_close(&listener->doors[i].fd);
    tow_chain_each (node, &listener->clients)
        tow_ref_put(&TOW_CONTAINER(node, struct client, node)->ref);
    free(listener);
}

/* Whoever fetches the metadata reaches the agent's memory. So without a key, other hosts are served
 * only at addresses that the user has named. */
static tow_status choose_addresses(struct tow_addresses *list, const struct tow_options *options,
                                   bool keyed)
{
    const char *listen = options->listen;
    tow_status status = tow_addresses_to_serve(list, listen, options->bind, TOW_LISTENER_PORT);
    bool everywhere = false;
    for (size_t i = 0; i < list->count; i++)
        everywhere |= tow_address_is_wildcard(&list->at[i]);
    uint64_t port;
    if (status != TOW_OK || keyed || options->bind_is_given || !everywhere ||
        tow_parse_count(listen + (*listen == ':'), 0, UINT16_MAX, &port) != TOW_OK)
        return status;
    struct tow_address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT},
                             .size = sizeof(v6.v6)};
    const char *loopback = tow_address_probe(&v6, true) == TOW_OK ? "127.0.0.1,::1" : "127.0.0.1";
    tow_log(TOW_LOG_INFO, "the listener serves loopback only, as it has no cluster key and was "
                          "given no address");
    *list = (struct tow_addresses){0};
    return tow_addresses_parse(list, loopback, (uint16_t)port);
}

tow_status tow_listener_create(tow_agent *agent, const struct tow_options *options,
                               struct tow_loop *loop, struct tow_listener **out)
{
    struct tow_listener *listener = calloc(1, sizeof(*listener));
    if (!listener)
        return tow_fail_memory();
    tow_ref_init(&listener->ref, destroy_listener);
    tow_chain_init(&listener->clients);
    listener->agent = agent;
    listener->timeout_ns = options->timeout_ns;
    listener->client_limit = client_limit();
    struct tow_addresses list = {0};
    int fds[TOW_ADDRESSES_MAX];
    tow_status status = tow_admission_prepare(agent, &listener->keyed);
    if (status == TOW_OK)
        status = choose_addresses(&list, options, listener->keyed);
    if (status == TOW_OK)
        status = tow_listen_all(&list, fds);
    if (status != TOW_OK) {
        destroy_listener(&listener->ref);
        return tow_fail(status, "listen: %s", tow_last_error());
    }
    listener->port = tow_address_port(&list.at[0]);
    listener->door_count = list.count;
    for (size_t i = 0; i < listener->door_count; i++) {
        struct door *door = &listener->doors[i];
        door->fd = fds[i];
        door->listener = listener;
        tow_task_init(&door->task, loop, &listener->ref, step_door, NULL);
        tow_task_wake(&door->task);
    }
    *out = listener;
    return TOW_OK;
}

uint16_t tow_listener_port(const struct tow_listener *listener)
{
    return listener->port;
}

void tow_listener_refuse(struct tow_listener *listener)
{
    /* Unlike closing, this is safe beside the worker, and also reaches forked children. */
    for (size_t i = 0; i < listener->door_count; i++)
        shutdown(listener->doors[i].fd, SHUT_RDWR);
}

void tow_listener_destroy(struct tow_listener *listener)
{
    tow_ref_put(&listener->ref);
}
