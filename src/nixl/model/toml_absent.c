/* Stands in for toml.cpp in a build without toml++. dependencies.cmake defines TOW_ABSENCE. */
#include "nixl/model/toml.h"

#include <stdio.h>

tow_status nx_toml_read(const char *path, struct nx_toml **file, char *cause, size_t cause_size)
{
    snprintf(cause, cause_size, "%s", TOW_ABSENCE);
    return TOW_ERR_UNSUPPORTED;
}

const char *nx_toml_find(const struct nx_toml *file, const char *key)
{
    return NULL;
}
