/* A result for each block, for carriers that go on after one has failed. Calls on one op must not
 * overlap. */
#pragma once

#include "spi/op.h"

/* An op that has failed and has no verdicts has failed as a whole. */
static inline bool tow_op_failed_whole(const struct tow_op *op)
{
    return op->fault.status != TOW_OK && !op->verdicts;
}

/* Fails `count` pairs with `status` and this thread's last error. */
void tow_op_fail_blocks(struct tow_op *op, uint32_t first, uint32_t count, tow_status status);

/* Fails every pair, those that have moved too. With TOW_OK the cause is the op's abort. */
void tow_op_fail_whole(struct tow_op *op, tow_status status);
