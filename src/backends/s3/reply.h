/* What a reply's headers and errors mean. */
#pragma once

#include "backends/s3/call.h"

/* Takes one line of a reply's head. A status line starts the reply afresh. */
void tow_s3_reply_add_header(struct tow_s3_reply *reply, const char *bytes, size_t size);

/* Fails a call whose reply reports an error, and sets the call's `passing` and `general`. */
tow_status tow_s3_fail_refused(const struct tow_s3_config *config, struct tow_s3_call *call);

/* Does the same for a call that libcurl gave up. `detail` is its message, and may be empty. */
tow_status tow_s3_fail_broken(const struct tow_s3_config *config, struct tow_s3_call *call,
                              CURLcode code, const char *detail);
