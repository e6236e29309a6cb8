/* Why a store cannot serve, and when to try it again. */
#pragma once

#include "base/error.h"

#define TOW_RETRY_LEAST_NS (50 * TOW_MS)

/* Starts zeroed. */
struct tow_outage {
    struct tow_fault fault; /* of the last attempt; TOW_OK if that worked */
    uint64_t retry_ns, resume_at;
};

/* Notes how an attempt ended. Each failure in a row doubles the pause, up to a second. */
void tow_outage_note(struct tow_outage *outage, tow_status status);
