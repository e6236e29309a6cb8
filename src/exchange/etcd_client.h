/* Calls to etcd and one watch, all at the same endpoint. The client moves on from an endpoint that
 * fails, and logs in whenever etcd wants that. One thread uses it, and the watch is read whenever
 * that thread waits in here.
 *
 * TOW_ERR_IO means that no endpoint could serve, which may pass. TOW_ERR_DENIED and
 * TOW_ERR_NOT_FOUND are etcd's own answers. */
#pragma once

#include "exchange/grpc_answer.h"
#include "exchange/options.h"

#include <etcd.pb-c.h>

struct tow_etcd_client;

struct tow_etcd_owner {
    int wake_fd;          /* an eventfd that ends a sleep */
    atomic_bool *abandon; /* ends a call too, with TOW_ERR_CANCELED */
    /* Gets each event of the watch. It must not call the client. */
    void (*on_event)(void *arg, const Etcd__Event *event);
    void *arg;
};

/* The methods, each with the types of its request and its reply. */
enum tow_etcd_method {
    TOW_ETCD_RANGE,  /* RangeRequest, RangeResponse */
    TOW_ETCD_PUT,    /* PutRequest, BareResponse */
    TOW_ETCD_TXN,    /* TxnRequest, TxnResponse */
    TOW_ETCD_GRANT,  /* LeaseGrantRequest, LeaseResponse */
    TOW_ETCD_RENEW,  /* LeaseRequest, LeaseResponse */
    TOW_ETCD_REVOKE, /* LeaseRequest, BareResponse */
    TOW_ETCD_LOG_IN, /* for the client itself, as is the next */
    TOW_ETCD_WATCH
};

/* tow_grpc_load() must have succeeded. */
tow_status tow_etcd_create(const struct tow_options *options, struct tow_etcd_owner owner,
                           struct tow_etcd_client **client);
void tow_etcd_destroy(struct tow_etcd_client *client);

/* Sends `request` to each endpoint in turn until one answers. On success `*reply` is a message that
 * has a header, for tow_grpc_free(), and otherwise it is NULL. `reply` itself may be NULL. */
tow_status tow_etcd_call(struct tow_etcd_client *client, enum tow_etcd_method method,
                         const ProtobufCMessage *request, void **reply);

/* Replaces the watch, and returns once etcd has created it. */
tow_status tow_etcd_watch(struct tow_etcd_client *client, const Etcd__WatchRequest *request);
void tow_etcd_unwatch(struct tow_etcd_client *client);

/* False from the moment that an event may have been missed, or that a login has failed. */
bool tow_etcd_watching(const struct tow_etcd_client *client);

/* Returns at `deadline`, or earlier if woken or if anything came from the watch. */
void tow_etcd_sleep(struct tow_etcd_client *client, uint64_t deadline);

/* Each call that fails everywhere doubles the time that an endpoint gets, until this undoes it. */
void tow_etcd_reset_patience(struct tow_etcd_client *client);

/* Later calls ignore `abandon`, and end by `deadline`. */
void tow_etcd_wind_up(struct tow_etcd_client *client, uint64_t deadline);

/* Whether the last call got any reply, be it a refusal. */
bool tow_etcd_answered(const struct tow_etcd_client *client);
