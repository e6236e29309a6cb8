/* aws-c-sdkutils' parser, made to fail where it would skip a line or abort the process. */
#ifndef TOW_BACKENDS_S3_AWS_PARSER_H
#define TOW_BACKENDS_S3_AWS_PARSER_H

#include "base/codec.h"
#include "towline/types.h"

/* One file, parsed. */
struct tow_aws_file;

/* A part of a file under one heading. It lives as long as the file. */
struct aws_profile;

/* Returns what `body` does, which may call the functions below. Where AWS's code would abort, as it
 * does for lack of memory, `body` is abandoned and this fails. So all that `body` allocates must be
 * within reach of `arg`. */
tow_status tow_aws_guard(tow_status (*body)(void *arg), void *arg);

/* What AWS's code is compiled to call in place of abort(). */
_Noreturn void tow_aws_escape(void);

/* A failure names the line, and quotes nothing of it. `*file` must be freed in any case. */
tow_status tow_aws_parse(const struct tow_writer *text, bool is_config, struct tow_aws_file **file);

/* NULL is fine. It needs no guard. */
void tow_aws_free(struct tow_aws_file *file);

/* Finds [profile NAME] or [services NAME], and gives NULL if there is none or `file` is NULL. */
tow_status tow_aws_find(const struct tow_aws_file *file, bool services, const char *name,
                        const struct aws_profile **section);

/* The value of `key`, which is nested under `parent` unless that is NULL. Returns NULL if the value
 * is missing or empty, or `section` is NULL. */
const char *tow_aws_value(const struct aws_profile *section, const char *parent, const char *key);

#endif
