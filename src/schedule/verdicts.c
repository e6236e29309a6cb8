#include "schedule/verdicts.h"

void tow_op_fail_blocks(struct tow_op *op, uint32_t first, uint32_t count, tow_status status)
{
    if (op->fault.status == TOW_OK)
        op->verdicts = calloc(op->plan->blocks, sizeof(*op->verdicts));
    tow_fault_keep(&op->fault, status);
    if (op->verdicts)
        memset(op->verdicts + first, status, count);
}

void tow_op_fail_whole(struct tow_op *op, tow_status status)
{
    free(op->verdicts);
    op->verdicts = NULL;
    op->fault.status = TOW_OK;
    if (status == TOW_OK)
        tow_op_failed(op);
    else
        tow_fault_keep(&op->fault, status);
}
