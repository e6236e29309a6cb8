/* AWS's libraries, made to fail where they would abort the process or skip a line of a file. */
#pragma once

#include "base/codec.h"

#include <aws/sdkutils/aws_profile.h>

/* Returns what `body` returns. Where AWS's code would abort, as it does for lack of memory, `body`
 * is abandoned and this fails. Everything from `allocator` is freed afterwards; whatever else
 * `body` allocates must be within reach of `arg`. */
tow_status tow_aws_guard(tow_status (*body)(struct aws_allocator *allocator, void *arg), void *arg);

/* Inside tow_aws_guard(). A copy of the bytes as a string, which the guard frees. */
const char *tow_aws_string(struct aws_byte_cursor bytes);

/* The bytes of `text`, which may be NULL. */
static inline struct aws_byte_cursor tow_aws_bytes(const char *text)
{
    return aws_byte_cursor_from_c_str(text ? text : "");
}

/* AWS's code is compiled to call this in place of abort(). */
_Noreturn void tow_aws_escape(void);

/* Parses a config file, inside tow_aws_guard(). A failure names the line and quotes none of it. */
tow_status tow_aws_parse(const struct tow_writer *text, struct aws_profile_collection **file);

/* Inside tow_aws_guard(). Returns the section, or NULL if there is none or `file` is NULL. */
const struct aws_profile *tow_aws_section(const struct aws_profile_collection *file,
                                          enum aws_profile_section_type type, const char *name);

/* Inside tow_aws_guard(). Returns the value of `key`, which is nested under `parent` unless that is
 * NULL. Returns NULL if the value is missing or empty, or `section` is NULL. */
const char *tow_aws_value(const struct aws_profile *section, const char *parent, const char *key);
