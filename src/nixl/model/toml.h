/* The top-level values of a TOML file, as the text that an environment variable would hold. */
#pragma once

#include "towline/types.h"

#ifdef __cplusplus
extern "C" {
#endif

struct nx_toml;

/* The result is never freed. A failure leaves its reason in `cause`, and is TOW_ERR_UNSUPPORTED in
 * a build without a parser. */
tow_status nx_toml_read(const char *path, struct nx_toml **file, char *cause, size_t cause_size);

/* NULL if the file lacks the key. An array's items are joined by commas, and a time of day is given
 * in milliseconds, as NIXL takes it for a duration. */
const char *nx_toml_find(const struct nx_toml *file, const char *key);

#ifdef __cplusplus
}
#endif
