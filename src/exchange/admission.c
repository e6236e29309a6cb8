#include "exchange/admission.h"

#include "base/error.h"
#include "net/key.h"
#include "net/net.h"
#include "net/tls.h"

#define KEY_USE "listener"

struct phrase {
    const char *bytes;
    size_t size;
};

#define PHRASE(text)                                                                               \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

/* NIXL would take a TLS hello for the length of an enormous frame, so the greeting is a SEND. */
static const struct phrase greeting = PHRASE("\x11\0\0\0\0\0\0\0NIXLCOMM:SEND" TOW_GREETING_BODY);
static const struct phrase welcome = PHRASE("\x0d\0\0\0\0\0\0\0NIXLCOMM:TLS1");
static const struct phrase refusal = PHRASE("\x0d\0\0\0\0\0\0\0" TOW_REFUSAL_COMMAND);

tow_status tow_admission_prepare(const tow_agent *agent, bool *keyed)
{
    uint8_t key[TOW_KEY_SIZE];
    tow_status status = tow_agent_derive_key(agent, KEY_USE, key);
    explicit_bzero(key, sizeof(key));
    *keyed = status != TOW_ERR_NOT_FOUND;
    if (status != TOW_OK)
        return *keyed ? status : TOW_OK;
    return tow_tls_prepare();
}

void tow_admission_refuse(int fd)
{
    tow_socket_send(fd, &(struct iovec){(void *)refusal.bytes, refusal.size}, 1);
}

static tow_status broke(const struct tow_admission *admission, ssize_t error)
{
    return tow_fail_errno(TOW_ERR_PEER_LOST, (int)-error, "%s",
                          admission->client && !admission->said ? "cannot connect"
                                                                : "the connection broke");
}

static tow_status say(struct tow_admission *admission, int fd, const struct phrase *phrase)
{
    if (admission->said == phrase->size)
        return TOW_OK;
    struct iovec rest = {(char *)phrase->bytes + admission->said, phrase->size - admission->said};
    ssize_t sent = tow_socket_send(fd, &rest, 1);
    if (sent < 0)
        return broke(admission, sent);
    admission->said += (size_t)sent;
    return admission->said == phrase->size ? TOW_OK : TOW_PENDING;
}

static tow_status hear(struct tow_admission *admission, int fd, const struct phrase *phrase)
{
    if (admission->heard == phrase->size)
        return TOW_OK;
    char bytes[32];
    ssize_t got =
        tow_socket_receive(fd, &(struct iovec){bytes, phrase->size - admission->heard}, 1);
    if (got < 0)
        return broke(admission, got);
    if (memcmp(bytes, phrase->bytes + admission->heard, (size_t)got) != 0) {
        if (!admission->client)
            tow_admission_refuse(fd);
        return tow_fail(TOW_ERR_DENIED, "it has no cluster key, and this agent has (TOW_KEY_FILE)");
    }
    admission->heard += (size_t)got;
    return admission->heard == phrase->size ? TOW_OK : TOW_PENDING;
}

tow_status tow_admission_step(struct tow_admission *admission, const tow_agent *agent, int fd,
                              struct tow_records **records)
{
    tow_status status = (admission->client ? say : hear)(admission, fd, &greeting);
    if (status == TOW_OK)
        status = (admission->client ? hear : say)(admission, fd, &welcome);
    uint8_t key[TOW_KEY_SIZE];
    if (status == TOW_OK)
        status = tow_agent_derive_key(agent, KEY_USE, key);
    if (status == TOW_OK)
        status = tow_tls_open(fd, key, admission->client, records);
    explicit_bzero(key, sizeof(key));
    return status;
}

bool tow_admission_is_sending(const struct tow_admission *admission)
{
    return admission->client ? admission->said < greeting.size : admission->heard == greeting.size;
}
