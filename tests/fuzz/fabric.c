/* Datagrams to a target of the route fabric, on a circuit that has been greeted. Each is a u16 size
 * and its bytes. The target runs on libfabric's provider tcp, and its answers are dropped. */
#include "support/fuzz.h"

#include "agent/agent.h"
#include "backends/fabric/instance.h"
#include "backends/fabric/receiver.h"
#include "backends/fabric/settings.h"

#include <sys/mman.h>

static struct tow_rma_target *target;
static struct tow_fabric_mailbox *mailbox;
static struct tow_fabric_address sink;
static uint64_t circuit;

static struct tow_rma_target *target_of(tow_agent *agent)
{
    return &((struct tow_fabric *)agent->routes.instances->at[TOW_FABRIC_ID])->rma.target;
}

static struct tow_fabric_mailbox *mailbox_of(const struct tow_rma_target *of)
{
    return tow_fabric_mailbox_of(((struct tow_fabric_worker *)of->worker.handle)->mailboxes.next);
}

/* The circuit's id is the session's too, and replaces those that the bytes have. */
static void deliver(struct tow_reader bytes)
{
    uint8_t *copy = malloc(bytes.size + !bytes.size);
    size_t size = bytes.size,
           session = sizeof(struct tow_fabric_header) + offsetof(struct tow_rma_header, session);
    require(copy);
    tow_get(&bytes, copy, size);
    if (size >= sizeof(circuit))
        memcpy(copy, &circuit, sizeof(circuit));
    if (size >= session + sizeof(circuit) &&
        copy[offsetof(struct tow_fabric_header, kind)] == TOW_FABRIC_PART)
        memcpy(copy + session, &circuit, sizeof(circuit));
    tow_rma_worker_enter(&target->worker);
    tow_fabric_receive(mailbox, tow_reader_of(copy, size));
    tow_rma_worker_unlock(&target->worker);
    tow_rma_worker_help(&target->worker);
    free(copy);
}

static void greet(void)
{
    struct tow_writer out = {0};
    circuit++;
    tow_put(&out, &(struct tow_fabric_header){.kind = TOW_FABRIC_OPEN},
            sizeof(struct tow_fabric_header));
    tow_put(&out, &sink, sizeof(sink));
    tow_put(&out, &(struct tow_rma_header){TOW_RMA_HELLO, TOW_RMA_REVISION, circuit},
            sizeof(struct tow_rma_header));
    tow_put(&out, target->proof, sizeof(target->proof));
    tow_put_u64(&out, 1);
    tow_put_u32(&out, 1);
    tow_put_u8(&out, 'i');
    tow_put(&out, sink.bytes, sink.size);
    deliver(tow_reader_of(out.data, out.size));
    free(out.data);
}

/* An ASK in two parts that arrive in the wrong order, and then one datagram of some kind. */
static void seed(uint32_t kind)
{
    const struct {
        struct tow_fabric_header header;
        struct tow_rma_header message;
        uint64_t words[9];
    } datagrams[] = {{{.number = 2, .kind = TOW_FABRIC_PART}},
                     {{.number = 1, .kind = TOW_FABRIC_PART, .has_more = 1}, {TOW_RMA_ASK}, {1}},
                     {{.number = 3, .kind = kind}, {TOW_RMA_FETCH}}};
    struct tow_writer out = {0};
    for (size_t i = 0; i < TOW_COUNT(datagrams); i++) {
        tow_put(&out, &(uint16_t){sizeof(*datagrams)}, sizeof(uint16_t));
        tow_put(&out, &datagrams[i], sizeof(*datagrams));
    }
    fuzz_seed(out.data, out.size);
    free(out.data);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    setenv("FI_PROVIDER", "tcp", 1);
    static tow_agent *agents[2];
    for (size_t i = 0; i < TOW_COUNT(agents); i++)
        agents[i] = fuzz_agent(i ? "sink" : "target", "fabric");
    require(tow_register(agents[0], fuzz_page(0, PROT_READ | PROT_WRITE), FUZZ_PAGE, 0) == TOW_OK);
    mailbox = mailbox_of(target = target_of(agents[0]));
    sink = mailbox_of(target_of(agents[1]))->outlet->address;
    for (uint32_t kind = TOW_FABRIC_OPEN; kind <= TOW_FABRIC_GONE; kind++)
        seed(kind);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    greet();
    for (struct tow_reader in = tow_reader_of(data, size); in.size > sizeof(uint16_t);) {
        uint16_t length;
        tow_get(&in, &length, sizeof(length));
        deliver(tow_get_part(&in, tow_min(length, in.size)));
    }
    /* A goodbye spares the target a new outlet. */
    tow_rma_worker_enter(&target->worker);
    struct tow_rma_session *session = tow_rma_session_find(&target->sessions, circuit);
    if (session)
        session->has_said_goodbye = true;
    tow_rma_worker_unlock(&target->worker);
    deliver(tow_reader_of(&(struct tow_fabric_header){.kind = TOW_FABRIC_GONE},
                          sizeof(struct tow_fabric_header)));
    return 0;
}
