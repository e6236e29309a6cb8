/* etcd's JSON gateway: one connection for calls and one for a watch, both to the same endpoint.
 * One thread uses it, and the watch is read whenever that thread waits in here.
 *
 * TOW_ERR_IO means that no endpoint could serve, which may pass. TOW_ERR_DENIED and
 * TOW_ERR_NOT_FOUND are etcd's own answers. */
#pragma once

#include "exchange/options.h"

#include <jansson.h>

struct tow_gateway;

struct tow_gateway_owner {
    int wake_fd;          /* an eventfd that ends a sleep */
    atomic_bool *abandon; /* ends a call too, with TOW_ERR_CANCELED */
    /* Gets each event of the watch. It must not call the gateway. */
    void (*on_event)(void *arg, const json_t *event);
    void *arg;
};

tow_status tow_gateway_create(const struct tow_options *options, struct tow_gateway_owner owner,
                              struct tow_gateway **gateway);
void tow_gateway_destroy(struct tow_gateway *gateway);

/* Posts `request` to /v3/`path` at each endpoint in turn until one answers. Takes over `request`,
 * for which NULL means that memory ran out. `reply` may be NULL. */
tow_status tow_gateway_call(struct tow_gateway *gateway, const char *path, json_t *request,
                            json_t **reply);

/* Replaces the watch, and returns once etcd has created it. Takes over `request`. */
tow_status tow_gateway_watch(struct tow_gateway *gateway, json_t *request);
void tow_gateway_unwatch(struct tow_gateway *gateway);

/* False from the moment that an event may have been missed. */
bool tow_gateway_watching(const struct tow_gateway *gateway);

/* Returns at `deadline`, or earlier if woken or if anything came from the watch. */
void tow_gateway_sleep(struct tow_gateway *gateway, uint64_t deadline);

/* Each call that fails everywhere doubles the time that an endpoint gets, until this undoes it. */
void tow_gateway_reset_patience(struct tow_gateway *gateway);

/* Later calls ignore `abandon`, and end by `deadline`. */
void tow_gateway_wind_up(struct tow_gateway *gateway, uint64_t deadline);

/* Whether the last call got any reply, be it a refusal. */
bool tow_gateway_answered(const struct tow_gateway *gateway);
