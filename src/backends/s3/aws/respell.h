/* The lines of an AWS config or credentials file, respelled for aws-c-sdkutils.
 *
 * People write these files for the AWS command line, whose parser differs. Without a warning,
 * aws-c-sdkutils ignores a key in capitals and text after a heading, and takes an indented comment,
 * setting or heading for more of the value above it. */
#pragma once

#include "base/codec.h"

/* Writes the lines of `text`, which it destroys, to `out` under the same numbers. The result is a
 * config file in which `profile` is named "default". It fails, naming the line, where AWS's tools
 * would silently pass over something that seems meant for `profile`. */
tow_status tow_aws_respell(char *text, bool is_config, const char *profile, struct tow_writer *out);

/* Cuts blanks, and then a pair of quotes, from both ends, in place. */
char *tow_aws_unquote(char *text);
