/* Points on a caller's stream, as events. spi/device.h describes each function. */
#include "devices/cuda/operations.h"

tow_status tow_cuda_mark(void *stream, void *context, struct tow_mark *mark)
{
    CUcontext own = tow_stream_is_default(stream) ? context : NULL;
    struct tow_visit visit;
    tow_status status = tow_cuda_start();
    if (status != TOW_OK)
        return status;
    if (!own && tow_cuda_call(cuStreamGetCtx, stream, &own) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "the stream has no context: %s", tow_last_error());
    *mark = (struct tow_mark){own};
    status = tow_cuda_enter(mark->context, &visit);
    if (status != TOW_OK)
        return status;
    status = tow_cuda_call(cuEventCreate, (CUevent *)&mark->event, TOW_CU_EVENT_DISABLE_TIMING);
    if (status == TOW_OK && (status = tow_cuda_call(cuEventRecord, mark->event, stream)) != TOW_OK)
        tow_cu.cuEventDestroy(mark->event);
    tow_cuda_leave(&visit);
    return status;
}

void tow_cuda_drop_mark(struct tow_mark *mark)
{
    struct tow_visit visit;
    if (tow_cuda_enter(mark->context, &visit) != TOW_OK)
        return;
    tow_cu.cuEventDestroy(mark->event);
    tow_cuda_leave(&visit);
}

tow_status tow_cuda_poll_mark(const struct tow_mark *mark)
{
    struct tow_visit visit;
    tow_status status = tow_cuda_enter(mark->context, &visit);
    if (status != TOW_OK)
        return status;
    unsigned result = tow_cu.cuEventQuery(mark->event);
    tow_cuda_leave(&visit);
    return result == TOW_CUDA_ERROR_NOT_READY ? TOW_PENDING
                                              : tow_cuda_check(result, "the work on the stream");
}
