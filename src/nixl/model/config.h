/* NIXL's settings. Each is the variable of its name, or else the key in NIXL's TOML file. */
#pragma once

#include "towline/types.h"

#include <stdbool.h>

/* Reads the file, if there is one, once in a process. Every call has the first one's result. */
tow_status nx_settings_load(void);

/* The text of a setting such as "NIXL_ETCD_ENDPOINTS", or NULL if it is unset or empty. */
const char *nx_setting(const char *name);

/* Whether the setting is given at all, be it empty. */
bool nx_setting_exists(const char *name);
