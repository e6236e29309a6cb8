#include "nixl/model/config.h"

#include <stdlib.h>

const char *nx_setting(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}
