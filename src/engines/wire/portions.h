/* The spans of the frame that a target is serving. A strided frame may stand for any number, so the
 * target checks and moves them in portions of up to TOW_SLICE_SPANS. Another frame is one portion.
 */
#pragma once

#include "engines/wire/wire.h"

/* Starts zeroed. */
struct tow_portions {
    struct tow_span spans[TOW_SLICE_SPANS]; /* of the current portion */
    uint32_t count;
    tow_repeat rows; /* if its count is not 0, the portion's one span stands for so many */
    uint64_t left;   /* the frame's bytes in later portions */

    bool is_strided;
    struct tow_strided_listing *listing; /* from the first strided frame on */
    struct tow_strided_span *next; /* in it; what is left of that one starts the next portion */
};

/* Says where to receive what follows a frame's header. Returns 0 or a negative errno. */
int tow_portions_expect(struct tow_portions *portions, const struct tow_frame *frame,
                        bool is_strided, struct iovec *listing);

/* Once that has come: whether the spans agree with the header. */
bool tow_portions_begin(struct tow_portions *portions, const struct tow_frame *frame);

/* Moves on to the next portion, or the first, and returns its bytes. */
uint64_t tow_portions_next(struct tow_portions *portions);

/* The strided span that comes next, if it has many short rows and its end does not overflow. */
const struct tow_strided_span *tow_portions_peek_rows(const struct tow_portions *portions);

/* As tow_portions_next(), with all of that span as the portion. */
uint64_t tow_portions_next_rows(struct tow_portions *portions);

/* Gives up the later portions, and returns their bytes. */
uint64_t tow_portions_skip(struct tow_portions *portions);

/* The frame's key, or NULL if it has none. */
static inline const struct tow_scope_key *tow_portions_key(const struct tow_portions *portions)
{
    return portions->is_strided ? &portions->listing->key : NULL;
}

void tow_portions_destroy(struct tow_portions *portions);
