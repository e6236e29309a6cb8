/* What the parts of the EFA double share.
 *
 * Each operation is a request packet, which the target answers with a reply packet. The target
 * checks keys and copies bytes itself, so a bad access fails alone, and GPU addresses need no help
 * from the real provider.
 *
 * A completion queue's lock also guards the endpoint that is bound to it. The lock of a domain or
 * of an address vector is taken after it. */
#pragma once

#pragma GCC visibility push(default)
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#pragma GCC visibility pop

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include "efa_double.h"
#include "list.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    NICS_MAX = 32,
    SEND_MAX = 8192,
    RMA_MAX = 256 << 10,
    TX_SIZE = 64,
    RX_SIZE = 256,
    KEY_BUCKETS = 1024,
    MILLISECOND = 1000000,        /* in nanoseconds */
    WATCH_TIME = 5 * MILLISECOND, /* between looks at a peer that is being waited for */
};

/* library.c */

extern _Atomic uint64_t event_counts[EFA_DOUBLE_EVENTS], rma_bytes[NICS_MAX], gpu_keys[NICS_MAX];

/* Prints the reason and aborts the process. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory. Never NULL. */
void *allocate(size_t size);

/* The value of a variable, or `otherwise` if it is unset or empty. */
const char *text_knob(const char *variable, const char *otherwise);
uint64_t number_knob(const char *variable, uint64_t otherwise);

/* Nanoseconds on the monotonic clock. */
uint64_t time_now(void);

/* A number that no seed repeats. */
uint64_t unique_number(void);

/* domain.c */

struct fabric {
    struct fid_fabric fid;
    atomic_uint objects; /* that are open on it */
};

struct domain {
    struct fid_domain fid;
    struct fabric *fabric;
    unsigned nic;
    uint64_t caps;
    atomic_uint objects; /* that are open on it */
    pthread_mutex_t lock;
    struct item *regions[KEY_BUCKETS];
};

/* memory.c */

struct region;

int region_open(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr);

/* Checks a local buffer against its descriptor, and keeps the region from being closed. Returns
 * NULL for an empty buffer. */
struct region *region_hold(struct domain *domain, void *descriptor, struct iovec buffer,
                           uint64_t access);

/* Undoes region_hold(). Takes NULL. */
void region_release(struct region *region);

/* Whether a region is of GPU memory. Takes NULL. */
bool region_is_on_gpu(const struct region *region);

/* Whether a region is of GPU memory that was registered under EFA_DOUBLE_NO_P2P. Takes NULL. */
bool region_is_unreachable(const struct region *region);

/* Where the CPU may touch a buffer in a region that is held. */
void *region_bytes(const struct region *region, struct iovec buffer);

/* Copies to or from `bytes` for a peer; `access` is FI_REMOTE_READ or FI_REMOTE_WRITE. Returns
 * false, having touched nothing, if the key does not allow it. */
bool region_serve(struct domain *domain, struct fi_rma_iov remote, uint64_t access, void *bytes);

/* gpu.c */

/* Where the CPU may touch these bytes. That is `address` itself for host memory, and NULL for a
 * range that leaves its allocation. */
void *gpu_shadow(uint64_t address, size_t size);

/* Whether a descriptor came from cuMemGetHandleForAddressRange. */
bool gpu_is_dmabuf(int fd);

/* address.c */

struct address {
    uint64_t magic;
    uint64_t id; /* no two endpoints have the same */
    uint32_t nic, port;
    uint64_t unused;
};

/* Makes up an endpoint's address. Returns a descriptor: the address is alive until that closes. */
int address_create(struct address *address, unsigned nic, unsigned port);

/* Whether these bytes can have come from address_create(). */
bool address_is_valid(const struct address *address);

/* Whether the endpoint is still open. `prober` is any descriptor from address_create(). */
bool address_is_alive(const struct address *address, int prober);

/* av.c */

struct av {
    struct fid_av fid;
    struct domain *domain;
    atomic_uint endpoints;
    pthread_mutex_t lock;
    struct av_entry *entries;
    size_t size;
    uint64_t insertions; /* how many entries it has ever made */
};

int av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **av, void *context);

/* Looks up an entry, and keeps it from being removed. `insertion` gets a number, not 0, that no
 * other entry of this address vector ever has. */
struct address av_hold(struct av *av, fi_addr_t index, uint64_t *insertion);

/* Undoes av_hold(). */
void av_release(struct av *av, fi_addr_t index);

/* faults.c */

/* In rising order of severity. */
enum fault {
    HEALTHY,
    SILENT,
    DEAD
};

struct faults {
    char *directory; /* NULL if there are to be no faults */
    uint64_t fresh_until[NICS_MAX];
    enum fault states[NICS_MAX];
};

/* The worse of the states of two NICs. */
enum fault faults_between(struct faults *faults, unsigned nic, unsigned other_nic);

/* wire.c */

enum kind {
    HELLO, /* only makes the real provider connect */
    SEND,
    WRITE,
    READ,
    REPLY,
    RECEIVE /* of operations only */
};

/* Everything from `kind` on travels. */
struct packet {
    struct item item;
    enum kind kind;
    int error;     /* of a reply */
    bool stranded; /* makes the target acknowledge a send without delivering it */
    struct address from;
    uint64_t to;     /* the target's id, since its port may pass to another endpoint */
    uint64_t serial; /* of the operation */
    struct fi_rma_iov remote;
    size_t size;
    char payload[];
};

/* A packet with an empty header and room for `size` bytes. free() frees it. */
struct packet *packet_create(enum kind kind, size_t size);

/* An endpoint of the real provider, in a domain of its own. */
struct wire;

struct wire *wire_open(void);
void wire_close(struct wire *wire);
unsigned wire_port(const struct wire *wire);

/* The real provider's name for a port of the loopback address. */
fi_addr_t wire_resolve(struct wire *wire, unsigned port);

/* Like packet_create(), for a packet that is to be sent and may be large. */
struct packet *wire_packet(struct wire *wire, enum kind kind, size_t size);

/* Takes over the packet, or returns false because there is no connection yet. */
bool wire_send(struct wire *wire, fi_addr_t to, struct packet *packet);

/* Whether a packet has yet to reach the kernel. */
bool wire_is_sending(const struct wire *wire);

/* Makes progress, and lends each packet that has arrived to `arrive`, unless that is NULL. */
struct endpoint;
void wire_poll(struct wire *wire, void (*arrive)(struct endpoint *, struct packet *),
               struct endpoint *endpoint);

/* peer.c */

/* Another endpoint that this endpoint has addressed or heard from. */
struct peer {
    struct item item;
    struct address address;
    fi_addr_t on_wire;
    struct item *outbox; /* packets that wait for the connection */
    unsigned attempts;   /* to post an operation to it */
    uint64_t met_at, probed_at;
    uint64_t insertion; /* of the latest send to it, or 0 */
    uint64_t hole;      /* the serial from which sends to it are never delivered, or 0 */
    bool gone;
};

/* Finds or adds a peer. It lasts as long as the endpoint. */
struct peer *peer_of(struct endpoint *endpoint, const struct address *address);

/* Finds out afresh whether the peer's endpoint is still open. */
bool peer_probe(struct endpoint *endpoint, struct peer *peer);

/* The same, at most once in a while. The answer is left in `gone`. */
void peer_watch(struct endpoint *endpoint, struct peer *peer);

/* Counts an attempt to post, and says whether the peer is too new to take it. */
bool peer_is_new(struct endpoint *endpoint, struct peer *peer);

/* Addresses a packet and takes it over. */
void peer_send(struct endpoint *endpoint, struct peer *peer, struct packet *packet);

/* The state of the path to a peer. */
enum fault peer_fault(struct endpoint *endpoint, const struct peer *peer);

/* Sends what the outboxes hold, as far as there are connections. */
void peers_flush(struct endpoint *endpoint);

/* Whether any outbox holds a packet. */
bool peers_are_connecting(const struct endpoint *endpoint);

void peers_free(struct endpoint *endpoint);

/* operation.c */

/* Outstanding from its posting until the caller reads its completion. */
struct operation {
    struct item item;
    enum kind kind;
    uint64_t serial;
    struct fi_context *context; /* NULL for the rest of a write that has completed early */
    struct iovec buffer;
    struct region *region;
    struct fi_rma_iov remote;
    fi_addr_t index;    /* in the address vector */
    uint64_t insertion; /* from av_hold() */
    struct peer *peer;
    struct packet *request; /* if it is made but not sent */
    bool sent;
    int error;
    size_t arrived; /* the length of the message that a receive has met */
};

/* Makes an outstanding operation like `model`, which holds a region and an address for it. */
struct operation *operation_create(struct endpoint *endpoint, const struct operation *model);

/* Queues the completion of an operation that is in no list. */
void operation_finish(struct endpoint *endpoint, struct operation *operation, int error);

/* Gives back what an operation holds, and frees it. */
void operation_free(struct endpoint *endpoint, struct operation *operation);

/* Lets go of the region and the address of an operation or of a model. */
void operation_release(struct endpoint *endpoint, const struct operation *operation);

/* completions.c */

struct cq {
    struct fid_cq fid;
    struct domain *domain;
    pthread_mutex_t lock;
    struct endpoint *endpoint;
    struct shuffler shuffler;
};

int cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **cq, void *context);

/* events.c */

struct eq {
    struct fid_eq fid;
    struct fabric *fabric;
    atomic_uint endpoints;
    atomic_uint errors; /* that have yet to be read */
};

int eq_open(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **eq, void *context);

/* Queues an error. Aborts the process if `eq` is NULL, as EFA does. */
void eq_add_error(struct eq *eq);

/* endpoint.c */

struct endpoint {
    struct fid_ep fid;
    struct domain *domain;
    struct av *av;
    struct cq *cq;
    struct eq *eq;     /* NULL if none is bound */
    struct wire *wire; /* NULL until it is enabled */
    struct address address;
    int beacon; /* from address_create() */
    struct faults faults;
    struct item *peers;
    uint64_t send_flags; /* that every send has besides its own */
    bool avoids_cuda;    /* FI_OPT_CUDA_API_PERMITTED is false */

    size_t tx_size, rx_size;
    size_t tx_used, rx_used;
    uint64_t last_serial;
    const void *contexts[TX_SIZE + RX_SIZE]; /* of the outstanding operations */
    size_t context_count;

    /* Operations. A transmit passes through `held`, `flying` and `done`. */
    struct item *held; /* delayed */
    struct item *flying;
    struct item *receives;
    struct item *done; /* delayed */

    /* Packets that have arrived. */
    struct item *messages; /* delayed, and then waiting for a receive */
    struct item *parked;   /* while a NIC is silent */
};

int endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **ep, void *context);

/* post.c */

extern struct fi_ops_msg message_calls;
extern struct fi_ops_rma rma_calls;

/* initiator.c */

/* Takes a new transmit, to send it now or after a delay. */
void initiator_start(struct endpoint *endpoint, struct operation *operation);

/* Takes a new write, and completes it before its bytes leave. */
void initiator_start_early(struct endpoint *endpoint, struct operation *operation);

/* Finishes the operation that a reply answers. */
void initiator_take_reply(struct endpoint *endpoint, const struct packet *reply);

/* Looks for deaths among the peers that owe a reply. */
void initiator_watch(struct endpoint *endpoint);

/* Sends the transmits that are due, and fails those that cannot succeed. */
void initiator_progress(struct endpoint *endpoint);

/* Sends the messages that are held, without their delay. */
void initiator_hurry(struct endpoint *endpoint);

/* target.c */

/* Serves the packets that have arrived, and gives the messages that are due to receives. */
void target_progress(struct endpoint *endpoint);

/* process.c */

/* Lists an enabled endpoint for the sake of fork() and exit(). The caller holds no lock. */
void process_add(struct endpoint *endpoint);

/* Undoes process_add(). The caller holds no lock. */
void process_remove(const struct endpoint *endpoint);
