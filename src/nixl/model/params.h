/* A map from text to text, in the order of its keys. Starts zeroed. */
#pragma once

#include "nixl/model/status.h"

struct nx_params {
    tow_setting *at;
    size_t count, capacity;
};

nx_status nx_params_set(struct nx_params *params, const char *key, const char *value);
nx_status nx_params_merge(struct nx_params *into, const struct nx_params *from);

/* NULL if the key is missing or its value is empty. */
const char *nx_params_get(const struct nx_params *params, const char *key);
void nx_params_free(struct nx_params *params);
