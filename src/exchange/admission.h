/* How a connection of an agent with a cluster key turns from NIXL's frames to TLS. The client's
 * greeting and both answers are frames too, so an end without the key is told apart at once. */
#pragma once

#include "net/records.h"
#include "towline/agent.h"

#define TOW_GREETING_BODY "TLS1"
#define TOW_REFUSAL_COMMAND "NIXLCOMM:DENY"

struct tow_admission {
    bool client;
    size_t said, heard;
};

/* Whether the agent has a key. It also readies TLS, so that no worker has to. */
tow_status tow_admission_prepare(const tow_agent *agent, bool *keyed);

/* Goes on with the greeting. TOW_OK sets `*records`. After TOW_PENDING, wait for the socket. */
tow_status tow_admission_step(struct tow_admission *admission, const tow_agent *agent, int fd,
                              struct tow_records **records);

/* Whether to wait for the socket to be writable, rather than readable. */
bool tow_admission_is_sending(const struct tow_admission *admission);

/* Tells a client that is about to be dropped that only one of the two has a key. */
void tow_admission_refuse(int fd);
