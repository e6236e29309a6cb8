/* What a client sends to the metadata listener. */
#include "support/fuzz.h"

#include "agent/agent.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

static tow_agent *agent;
static struct sockaddr_in address;

static void put_head(struct tow_writer *out, const char *command, size_t size)
{
    tow_put_u64(out, strlen(command) + size);
    tow_put(out, command, strlen(command));
}

static void put_frames(struct tow_writer *out, size_t size)
{
    put_head(out, "NIXLCOMM:SEND", 0);
    put_head(out, "NIXLCOMM:INVLpeer", 0);
    put_head(out, "NIXLCOMM:LOAD", size);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static tow_discovery *discovery;
    fuzz_seed_metadata(put_frames);
    agent = fuzz_agent("fuzzer", "tcp");
    require(tow_discovery_create(agent, (tow_setting[]){{"listen", "127.0.0.1:0"}, {NULL}},
                                 &discovery) == TOW_OK);
    address = (struct sockaddr_in){
        AF_INET, htons(tow_discovery_port(discovery)), {htonl(INADDR_LOOPBACK)}};
    return 0;
}

static void forget(struct tow_peer *peer, void *unused)
{
    tow_peer_invalidate(agent, peer->identity.name);
}

/* libFuzzer's timer interrupts calls, and ports can run short for a moment. */
static int dial(void)
{
    for (;;) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
            return fd;
        require(errno == EINTR || errno == EADDRNOTAVAIL);
        close(fd);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = dial();
    send(fd, data, size, MSG_NOSIGNAL);
    shutdown(fd, SHUT_WR);
    char reply[4096];
    while (recv(fd, reply, sizeof(reply), 0) > 0) { /* the listener must hang up in the end */
    }
    close(fd);
    tow_peers_each(&agent->peers, forget, NULL);
    return 0;
}
