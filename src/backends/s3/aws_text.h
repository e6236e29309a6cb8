/* The text of an AWS config or credentials file, respelled for aws-c-sdkutils.
 *
 * That parser is stricter than the AWS command line, for which people write these files. It passes
 * over a key in capitals, a colon for `=`, a no-break space and a quoted profile name. */
#ifndef TOW_BACKENDS_S3_AWS_TEXT_H
#define TOW_BACKENDS_S3_AWS_TEXT_H

#include "base/codec.h"
#include "towline/types.h"

/* Writes the lines of a file's `bytes` to `out`, under the same numbers. It fails, naming the line,
 * where AWS's tools would silently pass over something that seems meant for `profile`. */
tow_status tow_aws_respell(const void *bytes, size_t size, bool is_config, const char *profile,
                           struct tow_writer *out);

/* Writes the name that a section has in the respelled text. */
void tow_aws_put_name(struct tow_writer *out, const char *name);

/* Cuts blanks, and then a pair of quotes, from both ends, in place. */
char *tow_aws_unquote(char *text);

#endif
