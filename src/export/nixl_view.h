/* An agent's counts as NIXL keeps them: by event, with no routes. There a WRITE is "tx" and a READ
 * "rx", and times are in microseconds. */
#pragma once

#include "towline/metrics.h"

/* NIXL's own numbers, which index the arrays in its files. */
enum tow_event {
    TOW_EVENT_TX_BYTES,
    TOW_EVENT_RX_BYTES,
    TOW_EVENT_TX_REQUESTS,
    TOW_EVENT_RX_REQUESTS,
    TOW_EVENT_REGISTERED,
    TOW_EVENT_DEREGISTERED,
    TOW_EVENT_TRANSFER_TIME,
    TOW_EVENT_POST_TIME,
    TOW_EVENT_FIRST_ERROR,
    TOW_EVENT_DROPPED = TOW_EVENT_FIRST_ERROR + 12,
    TOW_EVENT_COUNT
};

#define TOW_ALL_EVENTS ((UINT32_C(1) << TOW_EVENT_COUNT) - 1)

struct tow_nixl_view {
    uint32_t events; /* a bit for each event that is shown; the others count as zero */
    uint64_t totals[TOW_EVENT_COUNT];
    uint64_t lasts[TOW_EVENT_COUNT]; /* the value of the latest event */
    size_t bound_count;
    uint64_t bounds_ns[TOW_BOUNDS_MAX];
    tow_histogram transfer, post;
};

/* Such as "agent_tx_bytes" or "agent_err_canceled". */
const char *tow_event_name(enum tow_event event);

/* Reads a setting into a uint32_t: the bits of the events that a list of glob patterns matches. */
tow_status tow_setting_events(const char *text, void *field);

void tow_nixl_view_fill(struct tow_nixl_view *view, const tow_metrics *metrics, uint32_t events);
