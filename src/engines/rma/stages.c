#include "engines/rma/stages.h"

enum {
    SHUNNED_MAX = 8 * TOW_RMA_STAGES_MAX
};

static struct tow_rma_stage *pop(struct tow_chain *stages)
{
    struct tow_chain *node = tow_chain_pop(stages);
    return node ? TOW_CONTAINER(node, struct tow_rma_stage, node) : NULL;
}

static void destroy(struct tow_rma_context *context, struct tow_rma_stage *stage)
{
    context->core->driver->unmap(context, &stage->mapping);
    tow_stage_give(&stage->buffer);
    free(stage);
}

tow_status tow_rma_stage_take(struct tow_rma_context *context, const struct tow_region *region,
                              struct tow_rma_stage **out)
{
    pthread_mutex_lock(&context->core->lock);
    *out = pop(&context->spare_stages);
    pthread_mutex_unlock(&context->core->lock);
    if (*out)
        return TOW_OK;
    struct tow_rma_stage *stage = calloc(1, sizeof(*stage));
    if (!stage)
        return tow_fail_memory();
    tow_status status = tow_stage_take(region, &stage->buffer);
    if (status == TOW_OK)
        status = context->core->driver->map(context, stage->buffer->bytes, TOW_STAGE_BYTES,
                                            &stage->mapping);
    if (status == TOW_OK)
        *out = stage;
    else
        destroy(context, stage);
    return status;
}

/* A stage that has been shunned for long enough is destroyed, so that a NIC refuses its old key. */
void tow_rma_stage_give(struct tow_rma_context *context, struct tow_rma_stage **slot,
                        bool may_be_reached)
{
    struct tow_rma_stage *stage = *slot, *oldest = NULL;
    if (!stage)
        return;
    if (stage->buffer->ticket)
        tow_stage_wait(stage->buffer, TOW_OK);
    tow_stage_clear(stage->buffer);
    pthread_mutex_lock(&context->core->lock);
    tow_chain_append(may_be_reached ? &context->shunned_stages : &context->spare_stages,
                     &stage->node);
    if (may_be_reached && context->shunned_count == SHUNNED_MAX)
        oldest = pop(&context->shunned_stages);
    else
        context->shunned_count += may_be_reached;
    pthread_mutex_unlock(&context->core->lock);
    if (oldest)
        destroy(context, oldest);
    *slot = NULL;
}

void tow_rma_stages_close(struct tow_rma_context *context)
{
    for (struct tow_rma_stage *stage;
         (stage = pop(&context->spare_stages)) || (stage = pop(&context->shunned_stages));)
        destroy(context, stage);
}
