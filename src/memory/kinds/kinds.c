#include "memory/kinds/host.h"

const struct tow_kind *tow_kind_of(tow_memory type)
{
    return type == TOW_MEM_HOST ? &tow_host_kind : NULL;
}
