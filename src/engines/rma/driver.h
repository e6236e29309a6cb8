/* A driver is what the RMA engine needs from a library such as UCX or libfabric: workers,
 * connections that carry messages, puts and gets, and registrations.
 *
 * Calls that take a worker are made under its lock, and none waits for a peer. An `ep` is the
 * driver's own handle of a connection. A connection that fails gives TOW_ERR_PEER_LOST or
 * TOW_ERR_NO_MEMORY. */
#pragma once

#include "engines/rma/context.h"
#include "engines/rma/lineup.h"
#include "engines/rma/protocol.h"

struct tow_rma_worker;
struct tow_rma_parcel;
struct tow_rma_far_end;

enum {
    /* So many zeros follow each worker address that a driver is given, since each of UCX's
     * transports reads as many bytes as it expects. */
    TOW_RMA_ADDRESS_SLACK = UINT8_MAX
};

/* One end of a connection. The driver fills it in until it is disconnected. */
struct tow_rma_connection {
    void *ep;
    struct tow_fault failure;
    bool is_interrupted; /* it has lost accesses, through no fault of the peer or the link */
    uint64_t heard_at;   /* when the peer last sent anything; only with the driver's nudge() */

    /* Optional. Is called when `failure` or `is_interrupted` is set, and must not disconnect. */
    void (*failed)(struct tow_rma_connection *connection);
};

/* How a connection is closed. */
enum tow_rma_parting {
    TOW_RMA_GENTLY,     /* what has been sent still goes out */
    TOW_RMA_BY_FORCE,   /* its requests end soon, without the peer's help */
    TOW_RMA_CUTTING_OFF /* the same, and the peer's puts and gets must no longer reach memory */
};

/* One put or get. */
struct tow_rma_access {
    bool writes;
    uint64_t local, remote, length;
    void *memory;   /* the registration of the local bytes in the worker's context, or NULL */
    bool is_on_gpu; /* they are GPU memory */
    bool by_rdma;   /* as in the far end */
    void *rkey;     /* from open_key() */
};

/* A range of this process's memory that the library has registered. */
struct tow_rma_mapping {
    void *memory;
    void *packed; /* what peers need, or NULL */
    size_t packed_size;
};

/* Gets a sign of life from a NIXL agent. */
struct tow_rma_probe {
    struct tow_rma_connection connection;
    void *request;
    bool is_answered;
};

/* For a driver that also reaches NIXL's agents, which know nothing of protocol.h. */
struct tow_rma_nixl_ops {
    /* Sends a batch of notifications. They have arrived when a later flush has ended. */
    tow_status (*notify)(struct tow_rma_worker *worker, void *ep, struct tow_reader batch);

    /* The probe must be stopped even if this fails. */
    tow_status (*start_probe)(struct tow_rma_worker *worker, struct tow_rma_probe *probe,
                              struct tow_reader address);

    /* TOW_OK if the peer has answered, TOW_PENDING if it still may, or else the failure. */
    tow_status (*check_probe)(struct tow_rma_probe *probe);
    void (*stop_probe)(struct tow_rma_worker *worker, struct tow_rma_probe *probe);
};

struct tow_rma_driver {
    const char *library; /* its name, for errors */
    uint8_t id;          /* of the backend */

    /* ---- Workers. */

    /* Sets the worker's `handle`, `address`, `frame_size` and `access_size`. close() follows even
     * if this fails. */
    tow_status (*open)(struct tow_rma_worker *worker);

    /* Frees the handle, with all connections and requests. It ends no parcel or access, and from
     * now on nothing touches their memory. */
    void (*close)(struct tow_rma_worker *worker);

    /* Takes what has arrived or ended, and returns whether there was anything. */
    bool (*progress)(struct tow_rma_worker *worker);

    /* Optional. Ends each round of the worker, and returns whether it did anything. */
    bool (*tend)(struct tow_rma_worker *worker);

    /* Has the task of the worker's leader woken when there is work, if need be by lowering `*due`.
     * Returns false if there is work already. */
    bool (*await)(struct tow_rma_worker *worker, uint64_t now, uint64_t *due);

    /* Whether any message has yet to leave. */
    bool (*is_sending)(const struct tow_rma_worker *worker);

    /* ---- Connections. */

    /* Whether a peer's worker address is safe to use. */
    bool (*address_is_whole)(struct tow_reader address);

    /* Fills in what a far end says about the way to the worker with this address. */
    void (*judge)(const struct tow_rma_core *core, struct tow_reader address,
                  struct tow_rma_far_end *far);

    /* Makes a connection to the target with this address. Its first message is the only one until
     * the target has answered. */
    tow_status (*connect)(struct tow_rma_worker *worker, struct tow_reader address,
                          struct tow_rma_connection *connection);

    /* Takes over the connection on which a greeting has arrived in this round. `arrived_on` is that
     * message's `reply`, and `address` is the initiator's. Returns false if it cannot. */
    bool (*accept)(struct tow_rma_worker *worker, void *arrived_on, struct tow_reader address,
                   struct tow_rma_connection *connection);

    /* The driver lets go of `connection`. Any way but TOW_RMA_GENTLY needs the core's `can_force`.
     */
    void (*disconnect)(struct tow_rma_worker *worker, struct tow_rma_connection *connection,
                       enum tow_rma_parting how);

    /* Optional, for a library that learns of a peer's death only by sending to it. The engine calls
     * it now and then while it waits for the peer. Such a driver must honour TOW_RMA_CUTTING_OFF,
     * since a target ends the session of an initiator that stays silent. */
    void (*nudge)(struct tow_rma_worker *worker, void *ep);

    /* Sends a message. It calls tow_rma_parcel_end() once, perhaps before it returns, and with the
     * failure that it returns if there is one. Messages of up to `frame_size` keep their order. */
    tow_status (*send)(struct tow_rma_worker *worker, void *ep, struct tow_rma_parcel *parcel);

    /* Starts a put or a get, and calls tow_rma_access_end() once, perhaps before it returns. */
    void (*access)(struct tow_rma_worker *worker, void *ep, const struct tow_rma_access *access,
                   void *token);

    /* The same for a flush, which ends when all earlier puts have landed. */
    void (*flush)(struct tow_rma_worker *worker, void *ep, void *token);

    /* ---- Keys. These need no lock. */

    /* Registers a stage, for peers to read and write. */
    tow_status (*map)(struct tow_rma_context *context, void *address, size_t size,
                      struct tow_rma_mapping *mapping);

    /* Undoes any registration. The mapping may be all zero. */
    void (*unmap)(struct tow_rma_context *context, struct tow_rma_mapping *mapping);

    /* Whether a peer's packed key is safe to use. */
    bool (*key_is_whole)(struct tow_reader packed);

    /* Makes the handle by which a connection reaches the peer's memory at `address`. The packed key
     * is whole. The handle must be closed before its worker. */
    tow_status (*open_key)(void *ep, struct tow_reader packed, uint64_t address, void **rkey);
    void (*close_key)(void *rkey);

    /* Whether a NIC of the far end reaches the GPU memory that has this whole key. */
    bool (*reaches)(const struct tow_rma_far_end *far, struct tow_reader packed);

    /* Which of a peer's NICs suit a region best, given its key in the metadata. 0 if all do. */
    uint32_t (*nearest)(const struct tow_region *region, struct tow_reader listed,
                        const struct tow_rma_card *cards, unsigned count);

    struct tow_rma_nixl_ops nixl;
};
