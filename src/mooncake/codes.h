/* What Mooncake's calls return. A failure also sets tow_last_error(). */
#pragma once

typedef enum mc_code {
    MC_OK = 0,
    MC_FAILED = -1, /* a bad argument, and any failure of a transfer */
    MC_NOT_REGISTERED = -3,
    MC_OVERLAP = -7,
    MC_BAD_NAME = -101,
    MC_UNREACHABLE = -102,
} mc_code;
