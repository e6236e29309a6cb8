/* An agent's settings: those given to the API, then TOW_<KEY>, then the default. */
#ifndef TOW_BASE_SETTINGS_H
#define TOW_BASE_SETTINGS_H

#include "towline/types.h"

enum {
    TOW_THREADS_MAX = 64
};

struct tow_settings {
    char *routes, *bind, *advertise; /* NULL if unset */
    unsigned threads;
    unsigned streams; /* 0 lets each route choose */
    uint64_t timeout_ns;
    uint64_t inbox_bytes;
};

/* On failure there is nothing to free. */
tow_status tow_settings_read(struct tow_settings *settings, const tow_setting *given);
void tow_settings_free(struct tow_settings *settings);

#endif
