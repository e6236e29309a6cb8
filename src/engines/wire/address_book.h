/* The addresses at which a peer may be reached over TCP, in the order in which to try them. Every
 * function is thread-safe. */
#pragma once

#include "net/net.h"

#include <pthread.h>

/* How likely an address is to be the peer's, and so how much a refusal from it means. */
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
    size_t listed;  /* how many at the start of `at` are in the last metadata */
    bool is_proven; /* the peer was last met at `at[0]` */
};

/* Makes an empty book. */
void tow_address_book_init(struct tow_address_book *book);

/* Frees the book's addresses. */
void tow_address_book_destroy(struct tow_address_book *book);

/* Puts the addresses from a peer's metadata first. Metadata does not say how old it is, so up to 64
 * earlier addresses that it leaves out are kept behind them. */
tow_status tow_address_book_update(struct tow_address_book *book, const struct tow_ips *listed);

/* Copies address `number`, counted from 0. Returns false if the book has no such address. */
bool tow_address_book_get(struct tow_address_book *book, size_t number, struct tow_address *address,
                          enum tow_standing *standing);

/* Notes that the peer has passed the handshake at this address, which moves to the front. */
void tow_address_book_prove(struct tow_address_book *book, const struct tow_address *address);
