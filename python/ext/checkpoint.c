/* Checkpoints. Their handles are sets of tensors, which tensors.c takes too. */
#include "ext.h"

TAKES_TUPLE(checkpoint_open)
{
    tow_agent *agent;
    const char *location;
    int fill_cache;
    if (!PyArg_ParseTuple(args, "O&O&p", to_agent, &agent, to_text, &location, &fill_cache))
        return NULL;
    struct handle *handle = handle_new(TENSORS);
    if (!handle)
        return NULL;
    tow_checkpoint_options options = {sizeof(options), fill_cache};
    return native_result(
        WITHOUT_GIL(tow_checkpoint_open(agent, location, &options, &handle->tensors)), handle);
}

TAKES_OBJECT(checkpoint_close)
{
    tow_tensors *set;
    if (!to_held(object, TENSORS, &set))
        return NULL;
    return native_result(WITHOUT_GIL(tow_checkpoint_close(set)), NULL);
}
