/* Discovery's settings: those given to the API, then the variable, then the default. */
#pragma once

#include "base/util.h"

#define TOW_SECOND (1000 * TOW_MS)

/* How long destroy waits for queued sends and for the store. */
#define TOW_FAREWELL_NS (3 * TOW_SECOND)

enum {
    TOW_HOST_TEXT = 256,
    TOW_ENDPOINTS_MAX = 32,
    TOW_ENDPOINT_TEXT = 280
};

struct tow_endpoints {
    char (*urls)[TOW_ENDPOINT_TEXT]; /* scheme, host and port */
    size_t count;
};

struct tow_tcpstore_options {
    char *endpoint, *timeout, *op_timeout; /* NULL if unset; the rest is parsed from these */
    char host[TOW_HOST_TEXT];
    uint16_t port;
    uint64_t timeout_ns, op_timeout_ns;
};

/* At most one of `etcd` and `tcpstore.endpoint` is set. */
struct tow_options {
    char *listen, *bind, *etcd, *space, *ca_file, *cert_file, *key_file; /* NULL if unset */
    char *user, *password; /* for etcd: both or neither */
    bool bind_is_given;    /* as a setting, and not by the variable */
    uint64_t timeout_ns, lease_ns, wait_ns;
    struct tow_endpoints endpoints; /* parsed from `etcd` */
    struct tow_tcpstore_options tcpstore;
};

/* On failure there is nothing to free. */
tow_status tow_options_read(struct tow_options *options, const tow_setting *given);
void tow_options_free(struct tow_options *options);
