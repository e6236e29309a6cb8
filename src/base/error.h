/* Failures: a status, and a sentence that names the cause. */
#pragma once

#include "base/util.h"

#define TOW_MESSAGE_SIZE 512

/* Sets this thread's last error. The arguments may include tow_last_error(). */
TOW_PRIVATE void tow_set_error(const char *format, ...) TOW_PRINTF(1, 2);

/* The same, with the text of `error` after a colon. */
TOW_PRIVATE void tow_set_errno(int error, const char *format, ...) TOW_PRINTF(2, 3);

/* Each of these sets the last error, and evaluates to the status. */
#define tow_fail(status, ...) (tow_set_error(__VA_ARGS__), (status))
#define tow_fail_errno(status, error, ...) (tow_set_errno(error, __VA_ARGS__), (status))
#define tow_fail_memory() tow_fail(TOW_ERR_NO_MEMORY, "out of memory")
#define tow_fail_null() tow_fail(TOW_ERR_INVALID, "%s was given a NULL argument", __func__)

/* A failure kept for another thread or a later call. */
struct tow_fault {
    tow_status status;
    char message[TOW_MESSAGE_SIZE];
};

/* Keeps `status` and this thread's last error, unless `fault` already holds a failure. */
TOW_PRIVATE void tow_fault_keep(struct tow_fault *fault, tow_status status);

/* A fault that holds `status` and this thread's last error, if `status` is a failure. */
static inline struct tow_fault tow_fault_of(tow_status status)
{
    struct tow_fault fault = {0};
    tow_fault_keep(&fault, status);
    return fault;
}

/* Makes the kept failure, if any, this thread's last error, and returns its status. */
TOW_PRIVATE tow_status tow_fault_raise(const struct tow_fault *fault);

/* Copies as much of `text` as fits, and always terminates `to`. */
TOW_PRIVATE void tow_text_copy(char *to, size_t size, const char *text);
