/* The carrying of packets by the real libfabric's tcp provider. That provider progresses a whole
 * domain at once, so each endpoint has a domain to itself. */
#include "double.h"

#include <dlfcn.h>
#include <netinet/in.h>

enum {
    LANDINGS = 16,    /* a sender that freezes in the middle of a packet keeps one */
    LARGE = 32 << 10, /* from this size on, a packet that is sent has room for RMA_MAX */
    POLL_MAX = 256    /* completions in one wire_poll() */
};

#define HEADER_SIZE (offsetof(struct packet, payload) - offsetof(struct packet, kind))

/* LeakSanitizer defines these. */
void __lsan_disable(void) __attribute__((weak, visibility("default")));
void __lsan_enable(void) __attribute__((weak, visibility("default")));

struct wire {
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    struct item *landings; /* packets to receive into */
    struct item *sending;
    struct item *spares; /* large packets, which a sanitizer is slow to allocate */
};

static struct {
    struct fi_info *info;
    __typeof__(fi_fabric) *open_fabric;
} real;

static void must(ssize_t result, const char *call)
{
    if (result < 0)
        die("the real libfabric's %s fails with %zd: %s", call, result, fi_strerror(result));
}

/* The real provider leaks a few bytes when two endpoints connect to each other at once. It
 * allocates them in whichever call makes progress. */
static void excuse_leaks(bool excused)
{
    if (__lsan_disable && excused)
        __lsan_disable();
    else if (__lsan_enable)
        __lsan_enable();
}

static void *symbol(void *library, const char *name)
{
    void *found = dlsym(library, name);
    if (!found)
        die("the real libfabric has no %s", name);
    return found;
}

static void load(void)
{
    void *library = dlopen(text_knob("EFA_DOUBLE_LIB", "libfabric.so.1"), RTLD_NOW | RTLD_LOCAL);
    if (!library)
        die("EFA_DOUBLE_LIB must name a real libfabric: %s", dlerror());
    __typeof__(fi_dupinfo) *dupinfo = symbol(library, "fi_dupinfo");
    __typeof__(fi_getinfo) *getinfo = symbol(library, "fi_getinfo");
    __typeof__(fi_freeinfo) *freeinfo = symbol(library, "fi_freeinfo");
    real.open_fabric = symbol(library, "fi_fabric");

    struct fi_info *hints = dupinfo(NULL);
    if (!hints)
        die("out of memory");
    hints->caps = FI_MSG;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup("tcp");
    must(getinfo(FI_VERSION(1, 17), "127.0.0.1", "0", FI_SOURCE, hints, &real.info), "fi_getinfo");
    freeinfo(hints);
}

struct packet *packet_create(enum kind kind, size_t size)
{
    struct packet *packet = malloc(sizeof *packet + size);
    if (!packet)
        die("out of memory");
    *packet = (struct packet){.kind = kind, .size = size};
    return packet;
}

struct packet *wire_packet(struct wire *wire, enum kind kind, size_t size)
{
    if (size < LARGE)
        return packet_create(kind, size);
    struct packet *packet = list_pop(&wire->spares) ?: packet_create(kind, RMA_MAX);
    *packet = (struct packet){.kind = kind, .size = size};
    return packet;
}

static void recycle(struct wire *wire, struct packet *packet)
{
    list_remove(&wire->sending, &packet->item);
    if (packet->size < LARGE)
        free(packet);
    else
        list_append(&wire->spares, &packet->item);
}

static void await_packet(struct wire *wire, struct packet *landing)
{
    must(fi_recv(wire->ep, &landing->kind, HEADER_SIZE + RMA_MAX, NULL, FI_ADDR_UNSPEC, landing),
         "fi_recv");
}

struct wire *wire_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
    struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_NONE};
    struct wire *wire = allocate(sizeof *wire);
    must(real.open_fabric(real.info->fabric_attr, &wire->fabric, NULL), "fi_fabric");
    must(fi_domain(wire->fabric, real.info, &wire->domain, NULL), "fi_domain");
    must(fi_av_open(wire->domain, &av_attr, &wire->av, NULL), "fi_av_open");
    must(fi_cq_open(wire->domain, &cq_attr, &wire->cq, NULL), "fi_cq_open");
    must(fi_endpoint(wire->domain, real.info, &wire->ep, NULL), "fi_endpoint");
    must(fi_ep_bind(wire->ep, &wire->av->fid, 0), "fi_ep_bind");
    must(fi_ep_bind(wire->ep, &wire->cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    must(fi_enable(wire->ep), "fi_enable");
    for (int i = 0; i < LANDINGS; i++) {
        struct packet *landing = packet_create(HELLO, RMA_MAX);
        list_append(&wire->landings, &landing->item);
        await_packet(wire, landing);
    }
    return wire;
}

void wire_close(struct wire *wire)
{
    must(fi_close(&wire->ep->fid), "closing of an endpoint");
    must(fi_close(&wire->cq->fid), "closing of a completion queue");
    must(fi_close(&wire->av->fid), "closing of an address vector");
    must(fi_close(&wire->domain->fid), "closing of a domain");
    must(fi_close(&wire->fabric->fid), "closing of a fabric");
    list_free(&wire->landings);
    list_free(&wire->sending);
    list_free(&wire->spares);
    free(wire);
}

unsigned wire_port(const struct wire *wire)
{
    struct sockaddr_in name = {0};
    size_t size = sizeof name;
    must(fi_getname(&wire->ep->fid, &name, &size), "fi_getname");
    return ntohs(name.sin_port);
}

fi_addr_t wire_resolve(struct wire *wire, unsigned port)
{
    struct sockaddr_in name = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    fi_addr_t resolved = FI_ADDR_NOTAVAIL;
    if (fi_av_insert(wire->av, &name, 1, &resolved, 0, NULL) != 1)
        die("the real libfabric's fi_av_insert refuses port %u", port);
    return resolved;
}

bool wire_send(struct wire *wire, fi_addr_t to, struct packet *packet)
{
    excuse_leaks(true);
    bool taken = !fi_send(wire->ep, &packet->kind, HEADER_SIZE + packet->size, NULL, to, packet);
    excuse_leaks(false);
    if (taken)
        list_append(&wire->sending, &packet->item);
    return taken;
}

bool wire_is_sending(const struct wire *wire)
{
    return wire->sending != NULL;
}

/* Reads one completion, if there is any. A failed one has a length of 0: a connection breaks only
 * when the peer is gone, which address_is_alive() tells. */
static bool next_completion(struct wire *wire, struct fi_cq_msg_entry *entry)
{
    excuse_leaks(true);
    ssize_t result = fi_cq_read(wire->cq, entry, 1);
    excuse_leaks(false);
    if (result == -FI_EAGAIN)
        return false;
    if (result == -FI_EAVAIL) {
        struct fi_cq_err_entry error = {0};
        result = fi_cq_readerr(wire->cq, &error, 0);
        *entry = (struct fi_cq_msg_entry){error.op_context, error.flags, 0};
    }
    must(result, "reading of a completion");
    return true;
}

void wire_poll(struct wire *wire, void (*arrive)(struct endpoint *, struct packet *),
               struct endpoint *endpoint)
{
    struct fi_cq_msg_entry entry;
    for (int i = 0; i < POLL_MAX && next_completion(wire, &entry); i++) {
        struct packet *packet = entry.op_context;
        if (entry.flags & FI_RECV) {
            if (arrive && entry.len >= HEADER_SIZE && entry.len - HEADER_SIZE == packet->size)
                arrive(endpoint, packet);
            await_packet(wire, packet);
        } else {
            recycle(wire, packet);
        }
    }
}
