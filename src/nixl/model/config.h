/* NIXL's settings. */
#ifndef TOW_NIXL_MODEL_CONFIG_H
#define TOW_NIXL_MODEL_CONFIG_H

/* The text of a setting such as "NIXL_ETCD_ENDPOINTS", or NULL if it is unset or empty. */
const char *nx_setting(const char *name);

#endif
