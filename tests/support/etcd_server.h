/* A real etcd on loopback, with its data in a temporary directory. */
#pragma once

#include "support/member.h"

struct etcd {
    pid_t pid; /* 0 while it is stopped */
    uint16_t port, peer_port;
    bool secure; /* TLS, and clients need a certificate */
    char directory[64];
    tow_bytes output; /* of the last etcdctl */
    size_t controls;  /* how often etcdctl has run */
};

/* The address at which it serves clients. Change it only in a private network namespace. */
extern const char *etcd_host;

/* Call first in main(). It also aims the proxy variables at a closed port, which must not matter.
 */
void etcd_clean_environment(void);

/* cmocka's set-up and tear-down. The first two point NIXL_ETCD_ENDPOINTS at the server. The second
 * writes ca.pem, and good.pem and good.key that it signs, and stranger.pem and stranger.key. */
int etcd_setup(void **state);
int etcd_setup_secure(void **state);
int etcd_teardown(void **state);

#define ETCD_TEST(name) cmocka_unit_test_setup_teardown(name, etcd_setup, etcd_teardown)

/* The first returns once it serves. */
void etcd_start(struct etcd *etcd);
void etcd_kill(struct etcd *etcd);
void etcd_wipe(struct etcd *etcd);

/* Asserts success, and returns what it printed. */
#define etcdctl(etcd, ...) etcd_control(etcd, (const char *[]){__VA_ARGS__, NULL})
const char *etcd_control(struct etcd *etcd, const char *const *arguments);

size_t etcd_count(struct etcd *etcd, const char *prefix);

/* How many gRPC calls the server has had since it started, of the methods whose names contain
 * `method`. Each run of etcdctl is one. */
size_t etcd_calls(const struct etcd *etcd, const char *method);

size_t count_of(tow_bytes text, const char *word);
