/* Stands in for json.c in a build without jansson. dependencies.cmake defines TOW_ABSENCE. */
#include "tensors/checkpoint/json.h"

static tow_status refuse(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED, "checkpoints cannot be read, as %s", TOW_ABSENCE);
}

tow_status tow_json_read_header(const char *text, size_t size, struct tow_header *header)
{
    return refuse();
}

tow_status tow_json_read_index(const char *text, size_t size, struct tow_index *index)
{
    return refuse();
}
