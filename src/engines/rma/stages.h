/* Stages that the library has registered, so that a NIC moves their bytes. An agent keeps those
 * that it has used until it closes. These calls are thread-safe. */
#pragma once

#include "engines/rma/keys.h"
#include "engines/staging/stage.h"

struct tow_rma_stage {
    struct tow_chain node;
    struct tow_stage *buffer;
    struct tow_rma_mapping mapping;
};

/* As tow_stage_take(). */
tow_status tow_rma_stage_take(struct tow_rma_context *context, const struct tow_region *region,
                              struct tow_rma_stage **stage);

/* As tow_stage_give(). If it `may_be_reached` yet by a late put or get, the stage is kept from
 * further use until many others have been. */
void tow_rma_stage_give(struct tow_rma_context *context, struct tow_rma_stage **stage,
                        bool may_be_reached);

/* Frees the stages. All have been given back, and every worker is gone. */
void tow_rma_stages_close(struct tow_rma_context *context);
