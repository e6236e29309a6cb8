/* The fixture of most tests: this process's agent "initiator" and a remote "target", each with a
 * registered pool, and the target's metadata loaded. */
#pragma once

#include "support/remote.h"

#define POOL (8 * MIB)

struct pair {
    tow_agent *agent;
    struct remote target;
    const char *peer; /* NULL on the self route */
    char *local;      /* a place, which the CPU cannot touch if it is a GPU's */
    uint64_t remote;
    enum remote_memory memory;
};

/* What pair_open() uses. With "map" both pools come from tow_alloc. With "self" the target's is in
 * `store`, if there is one. */
extern const char *pair_routes;

/* If not PRIVATE, the memory of the initiator's pool and of the target's. */
extern enum remote_memory pair_memory[2];

/* `timeout` is a setting's value, or NULL. */
struct pair *pair_open(const char *timeout);

/* Tries until it works, since a busy machine can take longer than a short timeout. */
void pair_connect(struct pair *pair);

/* cmocka's set-up and tear-down. The second gives agents a timeout of 400 ms. */
int pair_setup(void **state);
int pair_setup_impatient(void **state);
int pair_teardown(void **state);

#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, pair_setup, pair_teardown)

/* Offsets are into the two pools. */
tow_request *pair_request(struct pair *pair, tow_direction direction, size_t local, size_t remote,
                          size_t size);

/* Moves the first `size` bytes of the pools over and over, for longer than any test lasts. */
tow_request *pair_endless(struct pair *pair, tow_direction direction, size_t size);

/* Posts and waits. */
tow_status run(tow_request *request);

/* Makes a request for one block, runs it and releases it. */
tow_status pair_move(struct pair *pair, tow_direction direction, const void *local, uint64_t remote,
                     size_t size);

/* Takes the target's oldest notification, which must be there and hold this number. */
void pair_assert_notified(struct pair *pair, uint64_t number);
