/* A lineup lists an agent's NICs in its metadata. It follows the main worker's address, where older
 * releases and UCX do not look. docs/formats.md has the layout. */
#pragma once

#include "base/codec.h"
#include "engines/rma/pairing.h"

enum {
    TOW_UCX_NAME_SIZE = 44 /* two names fit that of a link */
};

/* What the metadata has for a NIC, before the address of its worker. */
struct tow_ucx_card {
    char name[TOW_UCX_NAME_SIZE]; /* in UCX, ending with a zero */
    uint32_t domain;              /* the number of its memory domain in the main context */
    struct tow_rma_place place;
};

struct tow_ucx_lineup {
    unsigned count;
    struct tow_ucx_card cards[TOW_RMA_NICS_MAX];
    struct tow_reader addresses[TOW_RMA_NICS_MAX]; /* each is whole */
};

/* Ends a lineup, whose entries begin at `start`. */
void tow_ucx_lineup_end(struct tow_writer *out, size_t start);

/* Begins a NIC's entry. Put the address, and then pass the result to the next function. */
size_t tow_ucx_lineup_begin_entry(struct tow_writer *out, const struct tow_ucx_card *card);
void tow_ucx_lineup_end_entry(struct tow_writer *out, size_t start);

/* Takes the lineup off the end of `address`. If there is none, its count is 0. Returns false if it
 * is malformed. */
bool tow_ucx_lineup_take(struct tow_reader *address, struct tow_ucx_lineup *lineup);
