/* The benchmark's samples on S3: the picked blocks, in order, are one object. */
#include "cli/bench_initiator.h"

#include "base/util.h"

static tow_status move(const struct initiator *initiator, tow_direction direction,
                       const struct pool *pool, const struct picks *picks, uint64_t *ns)
{
    tow_list *local = NULL, *remote = NULL;
    tow_request *request = NULL;
    uint64_t size = picks->block_size;
    tow_status status = tow_list_create(TOW_MEM_HOST, &local);
    if (status == TOW_OK)
        status = tow_list_create(TOW_MEM_OBJECT, &remote);
    if (status == TOW_OK)
        status = tow_list_add_stride(remote, 0, size, initiator->device, size, picks->count);
    for (uint64_t i = 0; status == TOW_OK && i < picks->count; i++)
        status = tow_list_add(local, (uintptr_t)pool->bytes + picks->of[pool->owner][i], size, 0);
    if (status == TOW_OK)
        status = tow_request_create(initiator->agent, direction, local, NULL, remote, 0, &request);
    uint64_t start = tow_now();
    if (status == TOW_OK && (status = tow_request_post(request)) == TOW_PENDING)
        status = tow_request_wait(request, TOW_FOREVER);
    *ns = tow_now() - start;
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return status;
}

/* Times one direction, and uses the other to set it up or check it. There is no plain loop to
 * compare with, so that other direction is the baseline. */
tow_status object_sample(struct initiator *initiator, tow_direction direction,
                         const struct picks *picks, struct sample *sample)
{
    bool writes = direction == TOW_WRITE;
    tow_status status = move(initiator, TOW_WRITE, &initiator->stand_in, picks,
                             writes ? &sample->ns : &sample->baseline_ns);
    if (status == TOW_OK)
        status = move(initiator, TOW_READ, &initiator->pool, picks,
                      writes ? &sample->baseline_ns : &sample->ns);
    sample->right = status == TOW_OK && pool_check_and_restore(&initiator->pool, picks);
    sample->route = "s3";
    sample->baseline = writes ? "read" : "write";
    return status;
}
