/* The settings of the ucx backend. A build without UCX accepts them too. */
#ifndef TOW_BACKENDS_UCX_SETTINGS_H
#define TOW_BACKENDS_UCX_SETTINGS_H

#include "base/settings.h"

enum tow_ucx_method {
    TOW_UCX_BY_TRANSPORT,
    TOW_UCX_BY_RMA,
    TOW_UCX_BY_MESSAGES
};

struct tow_ucx_settings {
    enum tow_ucx_method method;
    unsigned workers, threads;
    bool ignores_errors;
};

extern const struct tow_known_setting tow_ucx_known_settings[4];

#define TOW_UCX_SETTINGS                                                                           \
    {                                                                                              \
        tow_ucx_known_settings, TOW_COUNT(tow_ucx_known_settings), sizeof(struct tow_ucx_settings) \
    }

#endif
