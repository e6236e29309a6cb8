#include "exchange/courier.h"

#include "base/log.h"
#include "base/os.h"
#include "base/parse.h"
#include "exchange/resolver.h"
#include "towline/discovery.h"

#include <strings.h>

/* No event tells of an acknowledgement, so it is polled for, less and less often. */
#define POLL_LEAST_NS (100 * TOW_US)
#define POLL_MOST_NS (50 * TOW_MS)

/* Past this many destinations, a connection is closed after use. */
enum {
    KEPT_MAX = 256
};

/* A thread that waits for the end of its own message, which the ledger then does not count. */
struct sender {
    atomic_uint told;
    struct tow_fault outcome;
    char *name;
};

struct message {
    struct tow_chain node;
    struct sender *sender; /* or NULL */
    enum tow_verb verb;
    tow_bytes body;
};

struct destination {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_courier *courier;
    struct tow_chain node, queue; /* under the courier's lock */
    char host[TOW_HOST_TEXT];
    uint16_t port;

    struct message *current;
    bool started; /* `current` has been given to the channel */
    bool kept;    /* the connection is older than `current`, and may have died unnoticed */
    bool retired;
    struct tow_patience resolving;
    struct tow_resolver *resolver;
    struct tow_addresses addresses;
    size_t tried;
    struct tow_channel channel;
};

static void free_message(struct message *message)
{
    if (message)
        free(message->body.data);
    free(message);
}

static void destroy_destination(struct tow_ref *ref)
{
    struct destination *to = TOW_CONTAINER(ref, struct destination, ref);
    if (to->current || !tow_chain_empty(&to->queue))
        tow_log(TOW_LOG_WARN, "gave up on messages to %s port %u", to->host, to->port);
    tow_resolver_release(&to->resolver, NULL);
    tow_channel_close(&to->channel, NULL);
    free_message(to->current);
    tow_chain_each (node, &to->queue)
        free_message(TOW_CONTAINER(node, struct message, node));
    free(to);
}

static void finish(struct destination *to, tow_status status)
{
    static const char *const deeds[] = {[TOW_VERB_LOAD] = "send metadata to",
                                        [TOW_VERB_SEND] = "fetch metadata from",
                                        [TOW_VERB_INVL] = "withdraw from"};
    struct tow_courier *courier = to->courier;
    if (status != TOW_OK)
        tow_set_error("cannot %s %s port %u: %s", deeds[to->current->verb], to->host, to->port,
                      tow_last_error());
    struct sender *sender = to->current->sender;
    free_message(to->current);
    to->current = NULL;
    if (sender) {
        to->channel.answer_name = NULL;
        tow_fault_keep(&sender->outcome, status);
        sender->told = 1;
        tow_futex_wake_all(&sender->told);
    } else {
        tow_ledger_settle(courier->ledger, 1, status);
    }
    if (--courier->undelivered == 0)
        tow_futex_wake_all(&courier->undelivered);
}

static bool take_next(struct destination *to)
{
    pthread_mutex_lock(&to->courier->lock);
    struct tow_chain *node = tow_chain_pop(&to->queue);
    pthread_mutex_unlock(&to->courier->lock);
    if (!node)
        return false;
    to->current = TOW_CONTAINER(node, struct message, node);
    to->started = false;
    to->kept = to->channel.fd >= 0;
    to->tried = to->addresses.count = 0;
    return true;
}

static size_t count_queued(const struct destination *to)
{
    size_t count = 0;
    pthread_mutex_lock(&to->courier->lock);
    tow_chain_each (node, &to->queue)
        count++;
    pthread_mutex_unlock(&to->courier->lock);
    return count;
}

/* After a timeout the queued messages fail too, or each would wait out a timeout of its own. They
 * are counted first, since whoever hears of the failure may send again at once. */
static void fail(struct destination *to, tow_status status)
{
    struct tow_fault cause = tow_fault_of(status);
    size_t others = status == TOW_ERR_TIMEOUT ? count_queued(to) : 0;
    do
        finish(to, tow_fault_raise(&cause));
    while (others-- && take_next(to));
}

static tow_status resolve(struct destination *to)
{
    if (!to->resolver)
        to->resolving = tow_patience_start(to->courier->timeout_ns, tow_now());
    to->tried = 0;
    tow_status status = tow_resolve(&to->resolver, &to->task, to->host, to->port, &to->addresses);
    if (status == TOW_PENDING && tow_patience_spent(&to->resolving, tow_now())) {
        tow_resolver_release(&to->resolver, &to->task);
        return tow_fail(TOW_ERR_TIMEOUT, "its name was not resolved in time");
    }
    if (status == TOW_PENDING)
        tow_task_wake_at(&to->task, tow_patience_next(&to->resolving));
    return status;
}

static tow_status dial(struct destination *to)
{
    tow_status status = to->tried < to->addresses.count ? TOW_OK : resolve(to);
    if (status != TOW_OK)
        return status;
    const struct tow_address *address = &to->addresses.at[to->tried++];
    int fd = -1;
    status = tow_dial(address, SOCK_STREAM, &fd);
    tow_channel_open(&to->channel, to->courier->agent, fd, address,
                     to->courier->keyed ? TOW_CHANNEL_KEYED_CLIENT : TOW_CHANNEL_PLAIN);
    to->started = false;
    return status;
}

/* Ends the current message if it has arrived, or for a SEND, if the answer has. */
static bool conclude(struct destination *to)
{
    struct tow_channel *channel = &to->channel;
    if (!to->current || !to->started || channel->sending)
        return false;
    bool asks = to->current->verb == TOW_VERB_SEND;
    if (asks ? channel->asking : !tow_channel_delivered(channel))
        return false;
    finish(to, asks ? tow_fault_raise(&channel->answer) : TOW_OK);
    return true;
}

static tow_status converse(struct destination *to)
{
    struct tow_channel *channel = &to->channel;
    if (to->current && !to->started && !channel->sending) {
        tow_channel_send(channel, to->current->verb, to->current->body);
        channel->asking = to->current->verb == TOW_VERB_SEND;
        channel->answer_name = to->current->sender ? to->current->sender->name : NULL;
        to->started = true;
    }
    tow_status status = tow_channel_pump(channel);
    /* A listener's host acknowledges even the bytes that the listener refuses, so a refusal
     * overrides that. */
    if (status != TOW_ERR_DENIED && conclude(to) && status == TOW_PENDING)
        return TOW_OK;
    if (status != TOW_PENDING)
        return status;
    uint64_t now = tow_now(), poll_at = TOW_NEVER;
    if (to->current && !channel->sending && !channel->asking)
        poll_at = now + tow_min(POLL_LEAST_NS + (now - channel->moved_at) / 2, POLL_MOST_NS);
    return tow_channel_wait(channel, &to->task, to->courier->timeout_ns, poll_at);
}

static void recover(struct destination *to, tow_status status)
{
    bool again = to->kept ? status == TOW_ERR_PEER_LOST
                          : !to->channel.connected && to->tried < to->addresses.count;
    to->kept = false;
    tow_channel_close(&to->channel, &to->task);
    if (to->current && !again)
        fail(to, status);
    else if (status == TOW_ERR_DENIED)
        tow_log(TOW_LOG_WARN, "%s port %u refused what it was sent: %s", to->host, to->port,
                tow_last_error());
}

/* Drops a destination that has nothing to send and no connection worth keeping. */
static bool retire(struct destination *to)
{
    struct tow_courier *courier = to->courier;
    pthread_mutex_lock(&courier->lock);
    to->retired = tow_chain_empty(&to->queue) &&
                  (to->channel.fd < 0 || courier->destination_count > KEPT_MAX);
    if (to->retired) {
        tow_chain_remove(&to->node);
        courier->destination_count--;
    }
    pthread_mutex_unlock(&courier->lock);
    if (!to->retired)
        return false;
    tow_task_wake_at(&to->task, TOW_NEVER);
    tow_channel_close(&to->channel, &to->task);
    tow_ref_put(&to->ref);
    return true;
}

static enum tow_step step(struct tow_task *task)
{
    struct destination *to = TOW_CONTAINER(task, struct destination, task);
    if (to->retired || (!to->current && !take_next(to) && retire(to)))
        return TOW_STEP_IDLE;
    tow_status status = TOW_OK;
    if (to->channel.fd >= 0)
        status = converse(to);
    else if (to->current)
        status = dial(to);
    if (status < 0)
        recover(to, status);
    return status == TOW_PENDING ? TOW_STEP_IDLE : TOW_STEP_BUSY;
}

static struct destination *find_or_add(struct tow_courier *courier, struct tow_loop *loop,
                                       const char *host, uint16_t port)
{
    tow_chain_each (node, &courier->destinations) {
        struct destination *to = TOW_CONTAINER(node, struct destination, node);
        if (to->port == port && strcasecmp(to->host, host) == 0)
            return to;
    }
    struct destination *to = calloc(1, sizeof(*to));
    if (!to)
        return NULL;
    tow_ref_init(&to->ref, destroy_destination);
    tow_task_init(&to->task, loop, &to->ref, step, NULL);
    tow_chain_init(&to->queue);
    tow_text_copy(to->host, sizeof(to->host), host);
    to->port = port;
    to->courier = courier;
    to->channel.fd = -1;
    tow_chain_append(&courier->destinations, &to->node);
    courier->destination_count++;
    return to;
}

static tow_status enqueue(struct tow_courier *courier, struct tow_loop *loop, const char *address,
                          struct message *message)
{
    char host[TOW_HOST_TEXT];
    uint16_t port = TOW_LISTENER_PORT;
    tow_status status = tow_parse_host(address, host, sizeof(host), &port);
    if (status != TOW_OK)
        return status;
    if (!*host || !port)
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a listener's address", address);
    pthread_mutex_lock(&courier->lock);
    struct destination *to = find_or_add(courier, loop, host, port);
    if (to) {
        if (!message->sender)
            tow_ledger_add(courier->ledger);
        courier->undelivered++;
        tow_chain_append(&to->queue, &message->node);
        tow_task_wake(&to->task);
    }
    pthread_mutex_unlock(&courier->lock);
    return to ? TOW_OK : tow_fail_memory();
}

static tow_status post(struct tow_courier *courier, struct tow_loop *loop, const char *address,
                       enum tow_verb verb, tow_bytes body, struct sender *sender)
{
    struct message *message = malloc(sizeof(*message));
    if (!message) {
        free(body.data);
        return tow_fail_memory();
    }
    *message = (struct message){.sender = sender, .verb = verb, .body = body};
    tow_status status = enqueue(courier, loop, address, message);
    if (status != TOW_OK)
        free_message(message);
    return status;
}

tow_status tow_courier_post(struct tow_courier *courier, struct tow_loop *loop, const char *address,
                            enum tow_verb verb, tow_bytes body)
{
    return post(courier, loop, address, verb, body, NULL);
}

tow_status tow_courier_fetch(struct tow_courier *courier, struct tow_loop *loop,
                             const char *address, char *name)
{
    struct sender sender = {.name = name};
    tow_status status = post(courier, loop, address, TOW_VERB_SEND, (tow_bytes){0}, &sender);
    while (status == TOW_OK && !sender.told)
        tow_futex_wait(&sender.told, 0, TOW_NEVER);
    return status == TOW_OK ? tow_fault_raise(&sender.outcome) : status;
}

tow_status tow_courier_init(struct tow_courier *courier, tow_agent *agent,
                            struct tow_ledger *ledger, uint64_t timeout_ns)
{
    *courier = (struct tow_courier){.agent = agent, .ledger = ledger, .timeout_ns = timeout_ns};
    pthread_mutex_init(&courier->lock, NULL);
    tow_chain_init(&courier->destinations);
    return tow_admission_prepare(agent, &courier->keyed);
}

void tow_courier_drain(struct tow_courier *courier, uint64_t deadline)
{
    for (unsigned left; (left = courier->undelivered) && tow_now() < deadline;)
        tow_futex_wait(&courier->undelivered, left, deadline);
}

void tow_courier_free(struct tow_courier *courier)
{
    tow_chain_each (node, &courier->destinations)
        tow_ref_put(&TOW_CONTAINER(node, struct destination, node)->ref);
    pthread_mutex_destroy(&courier->lock);
}
