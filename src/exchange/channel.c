#include "exchange/channel.h"

#include "base/log.h"

#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#define HEAD_SIZE sizeof(struct tow_frame_head)
#define COMMAND_SIZE (HEAD_SIZE - sizeof(uint64_t))
#define READ_SIZE (256 * TOW_KIB)

static const struct {
    const char *command;
    uint64_t most;
} verbs[] = {
    [TOW_VERB_LOAD] = {"NIXLCOMM:LOAD", TOW_METADATA_MAX},
    [TOW_VERB_SEND] = {"NIXLCOMM:SEND", 0},
    [TOW_VERB_INVL] = {"NIXLCOMM:INVL", TOW_NAME_MAX + TOW_INCARNATION_SIZE},
};

void tow_channel_open(struct tow_channel *channel, tow_agent *agent, int fd,
                      const struct tow_address *remote, enum tow_channel_mode mode)
{
    *channel = (struct tow_channel){.fd = fd,
                                    .agent = agent,
                                    .moved_at = tow_now(),
                                    .keyed = mode != TOW_CHANNEL_PLAIN,
                                    .admission.client = mode == TOW_CHANNEL_KEYED_CLIENT};
    tow_address_text(remote, channel->remote);
}

static void forget_frame(struct tow_channel *channel)
{
    free(channel->in_body.data);
    channel->in_body = (struct tow_writer){0};
    channel->in_head_size = 0;
}

void tow_channel_close(struct tow_channel *channel, struct tow_task *task)
{
    /* A forked child may hold the socket too, and closing alone would leave it open. */
    if (channel->fd >= 0)
        shutdown(channel->fd, SHUT_RDWR);
    tow_task_close_fd(task, &channel->fd);
    tow_records_destroy(channel->tls);
    channel->tls = NULL;
    forget_frame(channel);
    tow_bytes_free(&channel->reply);
}

void tow_channel_send(struct tow_channel *channel, enum tow_verb verb, tow_bytes body)
{
    channel->out_head.length = COMMAND_SIZE + body.size;
    memcpy(channel->out_head.command, verbs[verb].command, COMMAND_SIZE);
    channel->out_body = body;
    channel->out_done = 0;
    channel->sending = true;
    channel->moved_at = tow_now();
}

static bool is_unproven(const struct tow_channel *channel)
{
    return channel->keyed && !(channel->tls && channel->tls->established);
}

static tow_status account(struct tow_channel *channel, ssize_t moved)
{
    if (moved == -EBADMSG && is_unproven(channel))
        return tow_fail(TOW_ERR_DENIED, "it holds another cluster key (TOW_KEY_FILE)");
    if (moved == -EBADMSG)
        return tow_fail(TOW_ERR_BAD_DATA, "bytes were damaged on the way");
    if (moved < 0)
        return tow_fail_errno(TOW_ERR_PEER_LOST, (int)-moved, "%s",
                              channel->connected ? "the connection broke" : "cannot connect");
    if (moved == 0)
        return TOW_PENDING;
    channel->connected = true;
    channel->moved_at = tow_now();
    return TOW_OK;
}

/* NIXL's INVL has only a name, so it stands for the agent that this connection has brought. */
static void note_sender(struct tow_channel *channel)
{
    char name[TOW_NAME_MAX + 1];
    uint64_t incarnation = 0;
    tow_metadata_identify(channel->in_body.data, channel->in_body.size, name, &incarnation);
    if (incarnation) {
        channel->introduced = incarnation;
        channel->introduced_name = tow_crc32c(0, name, strlen(name));
    }
}

static void obey_load(struct tow_channel *channel)
{
    const struct tow_writer *blob = &channel->in_body;
    char *name = channel->asking ? channel->answer_name : NULL;
    tow_status status = blob->size ? tow_peer_load(channel->agent, blob->data, blob->size, name)
                                   : tow_fail(TOW_ERR_NOT_FOUND, "it has no metadata to give");
    if (status == TOW_OK)
        note_sender(channel);
    if (channel->asking) {
        channel->asking = false;
        channel->answer.status = TOW_OK;
        if (status != TOW_OK)
            tow_fault_keep(&channel->answer, status);
    } else if (status != TOW_OK) {
        tow_log(TOW_LOG_WARN, "cannot load metadata from %s: %s", channel->remote,
                tow_last_error());
    }
}

/* Cuts the incarnation off the text of an INVL, if it has one. */
static bool cut_incarnation(char *text, uint64_t *incarnation)
{
    size_t length = strlen(text), tag = strlen(TOW_INCARNATION_TAG);
    char *start = text + length - tow_min(length, TOW_INCARNATION_SIZE);
    if (strncmp(start, TOW_INCARNATION_TAG, tag) != 0)
        return false;
    *incarnation = strtoull(start + tag, NULL, 16);
    *start = '\0';
    return true;
}

static void obey_invalidate(struct tow_channel *channel)
{
    const struct tow_writer *body = &channel->in_body;
    char name[TOW_NAME_MAX + TOW_INCARNATION_SIZE + 1] = "";
    if (body->size)
        memcpy(name, body->data, body->size);
    uint64_t incarnation = channel->introduced;
    tow_status status = TOW_ERR_NOT_FOUND;
    if (strlen(name) == body->size) {
        bool known = cut_incarnation(name, &incarnation) ||
                     (incarnation && tow_crc32c(0, name, body->size) == channel->introduced_name);
        status = known ? tow_peer_invalidate_incarnation(channel->agent, name, incarnation)
                       : tow_peer_invalidate(channel->agent, name);
    }
    if (status != TOW_OK)
        tow_log(TOW_LOG_DEBUG, "%s withdrew an agent that is not loaded", channel->remote);
}

static void obey(struct tow_channel *channel)
{
    if (channel->in_verb == TOW_VERB_LOAD)
        obey_load(channel);
    else if (channel->in_verb == TOW_VERB_INVL)
        obey_invalidate(channel);
    else
        channel->owed++;
    channel->frames++;
    forget_frame(channel);
}

/* Whether the head so far is that of `command` with a body of `size` bytes. */
static bool head_is(const struct tow_channel *channel, const char *command, size_t size)
{
    const struct tow_frame_head *head = &channel->in_head;
    return head->length == COMMAND_SIZE + size &&
           memcmp(head->command, command, channel->in_head_size - sizeof(head->length)) == 0;
}

/* Judges as much of the head as has come. */
static tow_status check_head(struct tow_channel *channel)
{
    const struct tow_frame_head *head = &channel->in_head;
    if (channel->in_head_size < sizeof(head->length))
        return TOW_OK;
    size_t known = channel->in_head_size - sizeof(head->length);
    for (size_t i = 0; i < TOW_COUNT(verbs); i++) {
        if (memcmp(head->command, verbs[i].command, known) == 0 && head->length >= COMMAND_SIZE &&
            head->length - COMMAND_SIZE <= verbs[i].most) {
            channel->in_verb = (enum tow_verb)i;
            return TOW_OK;
        }
    }
    bool greets = head_is(channel, verbs[TOW_VERB_SEND].command, strlen(TOW_GREETING_BODY));
    if (!channel->keyed && (greets || head_is(channel, TOW_REFUSAL_COMMAND, 0))) {
        if (channel->in_head_size < HEAD_SIZE)
            return TOW_OK;
        if (greets)
            tow_admission_refuse(channel->fd);
        return tow_fail(TOW_ERR_DENIED,
                        "it has a cluster key, and this agent has none (TOW_KEY_FILE)");
    }
    return tow_fail(TOW_ERR_BAD_DATA, "it sent a frame that is too large or not NIXL's");
}

static tow_status read_some(struct tow_channel *channel)
{
    struct tow_writer *body = &channel->in_body;
    bool in_head = channel->in_head_size < HEAD_SIZE;
    struct iovec room = {(char *)&channel->in_head + channel->in_head_size,
                         HEAD_SIZE - channel->in_head_size};
    if (!in_head) {
        /* The buffer follows what has arrived, not what was claimed. */
        room.iov_len = tow_min(channel->in_head.length - COMMAND_SIZE - body->size, READ_SIZE);
        if (!tow_grow(&body->data, &body->capacity, body->size + room.iov_len, 1))
            return tow_fail_memory();
        room.iov_base = body->data + body->size;
    }
    ssize_t got = channel->tls ? tow_records_receive(channel->tls, &room, 1, false)
                               : tow_socket_receive(channel->fd, &room, 1);
    if (got == -ECONNRESET && !is_unproven(channel) && channel->in_head_size == 0) {
        channel->ended = true;
        return TOW_OK;
    }
    tow_status status = account(channel, got);
    if (status != TOW_OK)
        return status;
    *(in_head ? &channel->in_head_size : &body->size) += (size_t)got;
    status = in_head ? check_head(channel) : TOW_OK;
    if (status == TOW_OK && channel->in_head_size == HEAD_SIZE &&
        body->size == channel->in_head.length - COMMAND_SIZE)
        obey(channel);
    return status;
}

static void start_reply(struct tow_channel *channel)
{
    channel->owed--;
    /* An empty LOAD, as NIXL sends, keeps the asker from waiting and its connection open. */
    if (tow_metadata_export(channel->agent, &channel->reply) != TOW_OK)
        tow_log(TOW_LOG_WARN, "cannot give metadata to %s: %s", channel->remote, tow_last_error());
    tow_channel_send(channel, TOW_VERB_LOAD, channel->reply);
}

static tow_status write_some(struct tow_channel *channel)
{
    size_t of_head = tow_min(channel->out_done, HEAD_SIZE), of_body = channel->out_done - of_head;
    struct iovec rest[2] = {{(char *)&channel->out_head + of_head, HEAD_SIZE - of_head}};
    if (channel->out_body.size)
        rest[1] = (struct iovec){(char *)channel->out_body.data + of_body,
                                 channel->out_body.size - of_body};
    ssize_t sent = channel->tls ? tow_records_send(channel->tls, rest, TOW_COUNT(rest))
                                : tow_socket_send(channel->fd, rest, TOW_COUNT(rest));
    tow_status status = account(channel, sent);
    if (status != TOW_OK)
        return status;
    channel->out_done += (size_t)sent;
    if (channel->out_done == HEAD_SIZE + channel->out_body.size) {
        channel->sending = false;
        tow_bytes_free(&channel->reply);
    }
    return TOW_OK;
}

tow_status tow_channel_pump(struct tow_channel *channel)
{
    if (channel->keyed && !channel->tls) {
        tow_status status =
            tow_admission_step(&channel->admission, channel->agent, channel->fd, &channel->tls);
        channel->connected = channel->admission.said > 0;
        return status;
    }
    tow_status in = channel->ended ? TOW_PENDING : read_some(channel);
    if (in < 0)
        return in;
    if (!channel->sending && channel->owed)
        start_reply(channel);
    if (!channel->sending)
        return channel->ended ? tow_fail(TOW_ERR_PEER_LOST, "it closed the connection") : in;
    tow_status out = write_some(channel);
    return out == TOW_PENDING ? in : out;
}

tow_status tow_channel_wait(struct tow_channel *channel, struct tow_task *task, uint64_t timeout_ns,
                            uint64_t latest)
{
    if (channel->in_head_size || channel->sending || channel->asking || is_unproven(channel) ||
        latest != TOW_NEVER) {
        if (channel->patience.moved_at != channel->moved_at)
            channel->patience = tow_patience_start(timeout_ns, channel->moved_at);
        if (tow_patience_spent(&channel->patience, tow_now()))
            return tow_fail(TOW_ERR_TIMEOUT, "nothing moved for %lu ms", timeout_ns / TOW_MS);
        latest = tow_min(latest, tow_patience_next(&channel->patience));
    }
    tow_task_wake_at(task, latest);
    uint32_t events = (channel->ended ? 0 : EPOLLIN) | (channel->sending ? EPOLLOUT : 0);
    if (channel->keyed && !channel->tls)
        events = tow_admission_is_sending(&channel->admission) ? EPOLLOUT : EPOLLIN;
    if (channel->tls &&
        !tow_records_rest(channel->tls, !channel->ended, channel->sending, &events)) {
        tow_task_wake(task);
        return TOW_PENDING;
    }
    tow_status status = tow_task_await_fd(task, channel->fd, events);
    return status == TOW_OK ? TOW_PENDING : status;
}

bool tow_channel_delivered(const struct tow_channel *channel)
{
    int unacknowledged = 0;
    return !channel->sending &&
           (ioctl(channel->fd, SIOCOUTQ, &unacknowledged) != 0 || unacknowledged == 0);
}
