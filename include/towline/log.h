/* The log, which is shared by all agents of a process. */
#ifndef TOWLINE_LOG_H
#define TOWLINE_LOG_H

#include "towline/types.h"

typedef enum tow_log_level {
    TOW_LOG_OFF,
    TOW_LOG_ERROR,
    TOW_LOG_WARN,
    TOW_LOG_INFO,
    TOW_LOG_DEBUG,
} tow_log_level;

/* Gets one line, with control characters escaped. It runs on any thread, one call at a time,
 * and must neither block nor call Towline. */
typedef void (*tow_log_handler)(void *arg, tow_log_level level, const char *line);

/* Takes "off", "error", "warn", "info" or "debug". The default is TOW_LOG, or else "warn". */
TOW_API tow_status tow_log_set_level(const char *level);

/* NULL restores standard error. The old handler is not running when this returns. */
TOW_API void tow_log_set_handler(tow_log_handler handler, void *arg);

#endif
