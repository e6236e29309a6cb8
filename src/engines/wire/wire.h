/* The wire is the protocol that the ring and TCP both carry.
 *
 * The initiator cuts each request into slices and sends each slice as a frame: a header, then the
 * spans of the target's memory, then for a WRITE their bytes. The target answers each frame with a
 * reply, in order. If it accepts a READ, the bytes and a second reply follow, since a region can be
 * deregistered while it is being sent.
 *
 * A strided frame has a scope's key and strided spans in place of the spans. Only a target that has
 * exported a scope is sent one. */
#pragma once

#include "engines/wire/flow.h"
#include "schedule/preamble.h"

#define TOW_SLICE_BYTES TOW_MIB
#define TOW_BATCH_BYTES (TOW_PREAMBLE_BYTES + sizeof(uint32_t) + TOW_NOTIFICATION_MAX)

enum {
    TOW_SLICE_SPANS = TOW_FLOW_ENTRIES - 2,
    TOW_SLICE_STRIDED_SPANS = TOW_SLICE_SPANS / 2 - 1,
    TOW_SPAN_LENGTH_BITS = 21,
    TOW_LANES_MAX = 64
};

_Static_assert((int)TOW_THREADS_MAX <= TOW_LANES_MAX, "TOW_STREAMS must fit in a batch id");

enum tow_frame_kind {
    TOW_FRAME_READ = 1,
    TOW_FRAME_WRITE = 2,
    TOW_FRAME_NOTIFY = 3,
    TOW_FRAME_NOTIFY_AGAIN = 4 /* it went out on an earlier connection too, and may have arrived */
};

/* A bit beside the kind of a READ or a WRITE. */
#define TOW_FRAME_STRIDED 0x10

struct tow_frame {
    uint8_t kind;
    uint8_t memory;
    uint8_t streaming; /* the request is large, so its stores may bypass the cache */
    uint8_t left;      /* as in struct tow_op */
    uint32_t spans;
    uint64_t bytes;
    uint64_t after_fence;

    /* For notifications: a serial number times TOW_LANES_MAX, plus the lane's number. Serial
     * numbers and generations come from one counter, so they can be compared. */
    uint64_t batch_id;
};

struct tow_span {
    uint64_t address;
    uint64_t serial_and_length; /* the region's serial, above TOW_SPAN_LENGTH_BITS of length */
};

/* `count` spans like the first, which start `stride` bytes apart. */
struct tow_strided_span {
    struct tow_span first;
    uint64_t stride, count;
};

/* What follows the header of a strided frame, as far as it has spans. */
struct tow_strided_listing {
    struct tow_scope_key key;
    struct tow_strided_span spans[TOW_SLICE_STRIDED_SPANS];
};

static inline size_t tow_strided_listing_size(size_t spans)
{
    return sizeof(struct tow_scope_key) + spans * sizeof(struct tow_strided_span);
}

struct tow_reply {
    int64_t status;
    uint64_t address; /* of the span that was refused */
    uint64_t fence;   /* with TOW_ERR_FENCED, as is `fence_age` */
    union {
        uint64_t fence_age;
        uint64_t fault_ns; /* with TOW_OK: what page faults have lately cost the target, or 0 */
    };
};

static inline uint64_t tow_span_length(const struct tow_span *span)
{
    return span->serial_and_length & ((UINT64_C(1) << TOW_SPAN_LENGTH_BITS) - 1);
}
