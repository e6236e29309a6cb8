#include "nixl/model/params.h"

#include "base/codec.h"
#include "base/error.h"

static size_t place_of(const struct nx_params *params, const char *key, bool *found)
{
    size_t at = 0;
    while (at < params->count && strcmp(params->at[at].key, key) < 0)
        at++;
    *found = at < params->count && strcmp(params->at[at].key, key) == 0;
    return at;
}

static void free_entry(tow_setting entry)
{
    free((char *)entry.key);
    free((char *)entry.value);
}

nx_status nx_params_set(struct nx_params *params, const char *key, const char *value)
{
    tow_setting entry = {strdup(key), strdup(value)};
    if (!entry.key || !entry.value ||
        !tow_grow(&params->at, &params->capacity, params->count + 1, sizeof(entry))) {
        free_entry(entry);
        return nx_status_of(tow_fail_memory());
    }
    bool found;
    size_t at = place_of(params, key, &found);
    if (found)
        free_entry(params->at[at]);
    else
        memmove(params->at + at + 1, params->at + at, (params->count++ - at) * sizeof(entry));
    params->at[at] = entry;
    return NX_SUCCESS;
}

nx_status nx_params_merge(struct nx_params *into, const struct nx_params *from)
{
    nx_status status = NX_SUCCESS;
    for (size_t i = 0; status == NX_SUCCESS && i < from->count; i++)
        status = nx_params_set(into, from->at[i].key, from->at[i].value);
    return status;
}

const char *nx_params_get(const struct nx_params *params, const char *key)
{
    bool found;
    size_t at = place_of(params, key, &found);
    return found && *params->at[at].value ? params->at[at].value : NULL;
}

void nx_params_free(struct nx_params *params)
{
    for (size_t i = 0; i < params->count; i++)
        free_entry(params->at[i]);
    free(params->at);
    *params = (struct nx_params){0};
}
