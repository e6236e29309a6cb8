/* An agent's settings: those given to the API, then TOW_<KEY>, then the default. */
#ifndef TOW_BASE_SETTINGS_H
#define TOW_BASE_SETTINGS_H

#include "base/key.h"
#include "towline/types.h"

struct tow_known_setting {
    const char *key, *variable; /* the variable may be NULL */
    tow_status (*read)(const char *text, void *field);
    size_t offset;
};

/* Reads each setting that is given or in the environment into its field of `into`. */
tow_status tow_settings_apply(const struct tow_known_setting *known, size_t count,
                              const tow_setting *given, void *into);

/* Readers. The first makes a copy for the caller to free; the last is for writing others. */
tow_status tow_setting_text(const char *text, void *field);
tow_status tow_setting_switch(const char *text, void *field);
tow_status tow_setting_timeout(const char *text, void *field);
tow_status tow_setting_span(const char *text, uint64_t least_ms, uint64_t *ns);

enum {
    TOW_THREADS_MAX = 64
};

struct tow_cache_settings {
    uint64_t alignment, regions, bytes, unreleased, overhead_ns;
};

enum tow_tcp_checksum {
    TOW_CHECKSUM_BETWEEN_HOSTS,
    TOW_CHECKSUM_ALWAYS,
    TOW_CHECKSUM_NEVER
};

enum tow_ucx_method {
    TOW_UCX_BY_TRANSPORT,
    TOW_UCX_BY_RMA,
    TOW_UCX_BY_MESSAGES
};

struct tow_ucx_settings {
    enum tow_ucx_method method;
    char *devices, *config; /* NULL if unset */
    unsigned workers, threads;
    bool ignores_errors;
};

struct tow_bounds {
    size_t count;
    uint64_t ns[32]; /* ascending */
};

struct tow_settings {
    char *routes, *bind, *advertise, *socket_dir, *key_file, *trace; /* NULL if unset */
    struct tow_key key;                                              /* from `key_file` */
    unsigned threads, connections;
    unsigned streams; /* 0 lets each route choose */
    uint64_t timeout_ns;
    uint64_t inbox_bytes;
    bool direct_storage, adopt, metrics;
    enum tow_tcp_checksum tcp_checksum;
    struct tow_bounds bounds;
    struct tow_cache_settings cache;
    struct tow_ucx_settings ucx;
};

/* On failure there is nothing to free. */
tow_status tow_settings_read(struct tow_settings *settings, const tow_setting *given);

/* Reads the settings of `ucx` afresh, all or none. Other keys are refused. */
tow_status tow_settings_change_ucx(struct tow_settings *settings, const tow_setting *given);
void tow_settings_free(struct tow_settings *settings);

#endif
