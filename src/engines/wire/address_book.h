/* The addresses at which a peer may be reached over TCP, in the order in which to try them. Every
 * function is thread-safe. */
#ifndef TOW_ENGINES_WIRE_ADDRESS_BOOK_H
#define TOW_ENGINES_WIRE_ADDRESS_BOOK_H

#include "base/util.h"
#include "net/net.h"

#include <pthread.h>

/* How much an answer from an address says about the peer. */
enum tow_standing {
    TOW_DOUBTFUL, /* the last metadata does not list it, or the peer has been met at another */
    TOW_LISTED,   /* the last metadata lists it, and the peer has not been met */
    TOW_PROVEN    /* the peer was last met there */
};

struct tow_address_book {
    atomic_uint edition; /* changes with the addresses or their order */
    pthread_mutex_t lock;
    union tow_ip *at;
    size_t count;
    size_t listed;  /* the first of them, which the last metadata lists */
    bool is_proven; /* the peer was last met at the first */
};

void tow_address_book_init(struct tow_address_book *book);
void tow_address_book_destroy(struct tow_address_book *book);

/* Puts the addresses from a peer's metadata first. Metadata does not say how old it is, so some
 * that it leaves out are kept behind them. */
tow_status tow_address_book_update(struct tow_address_book *book, const struct tow_ips *listed);

/* False if there are no more than `number` addresses. */
bool tow_address_book_get(struct tow_address_book *book, size_t number, struct tow_address *address,
                          enum tow_standing *standing);

/* The peer has proved itself at this address. */
void tow_address_book_prove(struct tow_address_book *book, const struct tow_address *address);

#endif
