/* A lineup lists an agent's NICs in its metadata. It ends the backend's address, where UCX and the
 * releases without links do not look. docs/formats.md has the layout. */
#pragma once

#include "base/codec.h"
#include "engines/rma/pairing.h"
#include "net/topology.h"

enum {
    TOW_RMA_NAME_SIZE = 44 /* two names fit that of a link */
};

/* What the metadata has for a NIC, before the address of its worker. */
struct tow_rma_card {
    char name[TOW_RMA_NAME_SIZE]; /* ending with a zero */
    uint32_t domain;              /* in UCX: the number of its memory domain in the main context */
    struct tow_rma_place place;
};

struct tow_rma_lineup {
    unsigned count;
    struct tow_rma_card cards[TOW_RMA_NICS_MAX];
    struct tow_reader addresses[TOW_RMA_NICS_MAX]; /* each is whole */
};

/* Ends a lineup, whose entries begin at `start`. */
void tow_rma_lineup_end(struct tow_writer *out, size_t start);

/* Begins a NIC's entry. Put the address, and then pass the result to the next function. */
size_t tow_rma_lineup_begin_entry(struct tow_writer *out, const struct tow_rma_card *card);
void tow_rma_lineup_end_entry(struct tow_writer *out, size_t start);

/* Takes the lineup off the end of `address`. If there is none, its count is 0. Returns false if it
 * is malformed, or if `is_whole` refuses a worker's address. */
bool tow_rma_lineup_take(struct tow_reader *address, bool (*is_whole)(struct tow_reader address),
                         struct tow_rma_lineup *lineup);

/* Where a NIC of this host is. The first call loads the topology. */
const struct tow_spot *tow_rma_spot_of(const struct tow_rma_card *card);
