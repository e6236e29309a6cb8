/* One suite for every route. A case runs wherever the route has the traits that it needs. */
#pragma once

#include "support/pair.h"
#include "support/place.h"
#include "support/store.h"

enum trait {
    ANY = 0,
    TWO_PROCESSES = 1,
    OWNER_CHECKS = 2, /* the target moves the bytes, and checks each block */
    DIRECT = 4,       /* the initiator reaches into the target's memory */
    IN_PLACE = 8,     /* a WRITE may go anywhere, and changes only its blocks */
    MEMORY = 16,      /* the target is no storage */
    STORAGE = 32,
    ANSWERS = 64,        /* nothing ends while the target is frozen */
    CHECKS_RANGES = 128, /* the target refuses a block outside its regions, and says so */
    HOST = 256,          /* the initiator's pool is host memory */
    BOTH_WAYS = 512,     /* the route also serves the target as an initiator */
    IMITATED = 1024,     /* UCX does puts and gets in software, and may abort if it cannot answer */
    POLLS = 2048,        /* its provider cannot wake a thread */
};

/* The route that requests must take, or "auto" for any. */
extern const char *expected_route;

/* Those of the route under test. */
extern unsigned route_traits;

/* Gives the default action to each signal that the library must leave alone, and unblocks it. */
void reset_signals(void);

struct suite_case {
    struct CMUnitTest test;
    unsigned needs, unless;
};

#define CASE(name, needs)                                                                          \
    {                                                                                              \
        PAIR_TEST(name), needs                                                                     \
    }
#define IMPATIENT_CASE(name, needs)                                                                \
    {                                                                                              \
        cmocka_unit_test_setup_teardown(name, pair_setup_impatient, pair_teardown), needs          \
    }

/* Each ends with a zeroed case. */
extern const struct suite_case transfer_cases[], model_cases[], region_cases[], promise_cases[],
    peer_cases[], storage_cases[], progress_cases[];

/* Posts an endless request, and leaves it to the workers until it is surely under way. */
tow_request *start_endless(struct pair *pair, tow_direction direction);

/* Several round trips that are larger than any buffer on the way, in the pools' upper halves. */
void flush_route(struct pair *pair);
