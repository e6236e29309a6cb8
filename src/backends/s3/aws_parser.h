/* aws-c-sdkutils' parser, made to fail where it would skip a line or abort the process. */
#ifndef TOW_BACKENDS_S3_AWS_PARSER_H
#define TOW_BACKENDS_S3_AWS_PARSER_H

#include "base/codec.h"
#include "towline/types.h"

/* One file, parsed. */
struct tow_aws_file;

/* A part of a file under one heading. It lives as long as the file. */
struct aws_profile;

/* A failure names the line, and quotes nothing of it. `*file` must be freed in any case. */
tow_status tow_aws_parse(const struct tow_writer *text, bool is_config, struct tow_aws_file **file);

/* NULL is fine. */
void tow_aws_free(struct tow_aws_file *file);

/* Finds [profile NAME] or [services NAME], and gives NULL if there is none or `file` is NULL. */
tow_status tow_aws_find(const struct tow_aws_file *file, bool services, const char *name,
                        const struct aws_profile **section);

/* The value of `key`, which is nested under `parent` unless that is NULL. Returns NULL if the value
 * is missing or empty, or `section` is NULL. */
const char *tow_aws_value(const struct aws_profile *section, const char *parent, const char *key);

#endif
